// An epilogue is several ALU instructions over one tile. They are held back and then made in one
// trip, with the values in registers from the first to the last.
#pragma once

#include <array>
#include <optional>
#include <utility>

#include "kernel.h"

namespace vtasim::fsim {

// A reset as a pass, if its micro-ops are evenly spaced and with its loops fill a run of elements.
inline std::optional<Pass> reset_as_pass(const Sweep& reset) {
  const size_t first = reset.uops[0].dst;
  const size_t spacing = reset.uops.size > 1 ? reset.uops[1].dst - first : 0;
  for (size_t u = 0; u < reset.uops.size; ++u)
    if (reset.uops[u].dst != first + u * spacing) return std::nullopt;
  std::pair<size_t, size_t> loops[] = {{spacing, reset.uops.size},
                                       {reset.factor_out.dst, reset.iter_out},
                                       {reset.factor_in.dst, reset.iter_in}};
  std::sort(std::begin(loops), std::end(loops));
  size_t count = 1;
  for (const auto& [step, extent] : loops) {
    if (extent > 1 && step != count) return std::nullopt;
    count *= extent;
  }
  return Pass{LaneOp::kZero, true, 0, uint32_t(first), uint32_t(count), 0, 0, 0, 0, 0};
}

// The sweep as a pass, if it visits each of a run of elements once and reads none of them as `src`.
inline std::optional<Pass> as_pass(const Sweep& sweep) {
  if (sweep.op == LaneOp::kZero) return reset_as_pass(sweep);
  if (sweep.uops.size != 1) return std::nullopt;
  struct Loop {
    size_t extent;
    Pair step;
  } outer{sweep.iter_out, sweep.factor_out}, inner{sweep.iter_in, sweep.factor_in};
  if (inner.extent == 1 || (outer.extent > 1 && outer.step.dst == 1)) std::swap(outer, inner);
  const bool dense = (inner.extent == 1 || inner.step.dst == 1) &&
                     (outer.extent == 1 || outer.step.dst == inner.extent);
  if (!dense) return std::nullopt;

  const auto [dst, src] = sweep.uops[0];
  const uint32_t count = outer.extent * inner.extent;
  Pass pass{sweep.op, sweep.use_imm, sweep.imm, uint32_t(dst), count, 0, 0, 0, 0, 0};
  if (sweep.use_imm) return pass;
  const size_t last =
      src + (outer.extent - 1) * outer.step.src + (inner.extent - 1) * inner.step.src;
  if (src < dst + pass.count && dst <= last) return std::nullopt;
  pass.src = src, pass.src_last = last, pass.src_step = inner.step.src;
  if (outer.extent > 1 && outer.step.src != inner.extent * inner.step.src)
    pass.width = inner.extent, pass.src_row_step = outer.step.src;
  return pass;
}

inline Stretch tile_of(const Pass& pass) { return stretch(pass.dst, pass.count); }

inline Stretch operands_of(const Pass& pass) {
  return pass.use_imm ? Stretch{} : Stretch{pass.src, pass.src_last + size_t{1}};
}

// Passes over one tile that can be made in one trip.
class WaitingPasses {
 public:
  bool empty() const { return !size_; }
  Span<Pass> list() const { return {passes_.data(), size_}; }

  bool accepts(const Pass& pass) const {
    return size_ < kMaxPasses && (!pass.width || !width_ || pass.width == width_);
  }

  void add(const Pass& pass) {
    if (pass.op == LaneOp::kZero) clear();  // What came before it would be lost anyway.
    if (pass.width) width_ = pass.width;
    passes_[size_++] = pass;
  }

  void clear() { size_ = width_ = 0; }

 private:
  std::array<Pass, kMaxPasses> passes_;
  size_t size_ = 0, width_ = 0;
};

}  // namespace vtasim::fsim
