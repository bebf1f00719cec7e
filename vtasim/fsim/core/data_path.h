// The actions that compute: products, and the passes before and after them.
#pragma once

#include <optional>

#include "plan.h"
#include "scout.h"
#include "tape.h"

namespace vtasim::fsim {

// Everything that waited for one tile, in the order in which it is done.
struct TileJob {
  const Plan* plan;
  uint32_t dst;
  std::optional<Start> start;
  Span<Column> columns;
  Span<Tap> taps;
  Span<const int8_t*> slices;  // what the columns' and taps' `tile` counts
  Span<Pass> passes;
};

class DataPath {
 public:
  DataPath(const Design& design, const Kernel& kernel, int32_t* acc, std::byte* inp)
      : kernel_(kernel),
        block_(design.block),
        lanes_(size_t{design.batch} * design.block),
        acc_(acc),
        inp_(inp) {}

  Recorder recorder;
  Scout scout;

  size_t lanes() const { return lanes_; }
  // `tiles` starts at the product's first weights.
  Operands operands_at(const Indices& at, const int8_t* const* tiles) {
    return {acc_ + at.dst * lanes_, inp_ + at.src * lanes_ * kernel_.inp_bytes, tiles, block_,
            panel_.data(), spare_.data(), &lookahead_};
  }

  // The pass as a Start, if the plan's product can make it so.
  std::optional<Start> as_start(const Pass& pass, const Plan& plan) const;

  // `tiles` is the whole of WGT.
  void multiply(const Plan& plan, const Indices& at, const int8_t* const* tiles) {
    const auto own = recorder.keep<const int8_t*>({tiles + at.wgt, plan.wgt_tiles});
    perform_product(plan.steps, [this, &plan, dst = at.dst, src = at.src, tiles = own.data] {
      kernel_.multiply({plan.products.data(), plan.products.size()},
                       operands_at({dst, src, 0}, tiles));
    });
  }

  void finish_tile(TileJob job, uint64_t steps);
  void make_passes(Span<Pass> passes);
  // From one value of INP to another.
  void copy_inputs(size_t to, const Stretch& from);

 private:
  // Meanwhile it fetches what later instructions will need.
  template <class Multiply>
  void perform_product(uint64_t steps, const Multiply& multiply) {
    const uint64_t work = steps * lanes_ * block_;
    if (steps < Scout::kFewestSteps) return recorder.perform(work, multiply);
    Lookahead::Aim aim = scout.aim(steps);
    aim.targets = recorder.keep(aim.targets);
    recorder.perform(work, [this, multiply, aim] {
      lookahead_.aim(aim);
      multiply();
      lookahead_.aim({});
    });
  }

  void run(const TileJob& job);
  bool is_by_column(const Pass& pass, const Plan& plan) const;
  size_t as_finish(Span<Pass> passes, const Plan& plan, Finish& finish) const;
  void run_passes(Span<Pass> passes) const;

  const Kernel& kernel_;
  const size_t block_, lanes_;
  int32_t* const acc_;
  std::byte* const inp_;
  Storage<std::byte> panel_{kPanelBytes}, spare_{kSpareBytes};
  Lookahead lookahead_;
};

}  // namespace vtasim::fsim
