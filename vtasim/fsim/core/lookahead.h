// Brings the DRAM that the next instructions will touch into the host's cache while a GEMM
// multiplies, much as VTA's load unit works ahead of its compute unit. It changes no result.
#pragma once

#include <array>

#include "memory.h"
#include "vtasim/_native/isa.h"

namespace vtasim::fsim {

class Lookahead {
 public:
  // `current` is the index of the instruction being executed, as that changes.
  void follow(const Design& design, const Dram& dram, const uint8_t* instructions,
              const uint32_t& current, uint32_t end) {
    design_ = &design, dram_ = &dram, instructions_ = instructions, instruction_ = &current;
    end_ = end, seen_ = lead_ = 0;
    drop();
  }

  // Finds what to fetch during a product of this many steps.
  void aim(uint64_t steps) {
    if (steps >= kFewestSteps) search(steps);
  }

  // Fetches the share of `work` multiplications. All at once would stall the host's loads.
  [[gnu::always_inline]] void advance(uint64_t work) {
    if (!lines_left_) return;
    uint64_t lines = std::min((work * lines_per_work_ >> kFractionBits) + 1, lines_left_);
    lines_left_ -= lines;
    uintptr_t at = at_;
    for (; lines; --lines, at += kLineBytes) {
      if (at >= row_end_) at = next_row();
      __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
    }
    at_ = at;
  }

 private:
  static constexpr uint64_t kFewestSteps = 96;  // A shorter product would not repay the search.
  static constexpr uint32_t kReach = 96;        // in instructions
  static constexpr uint64_t kMostLines = 2048;
  static inline int mask = getenv("KM") ? atoi(getenv("KM")) : 255;
  static constexpr int kFractionBits = 24;
  static constexpr uint64_t kMostLinesPerWork = (uint64_t{1} << kFractionBits) / 256;

  struct Rows {
    uintptr_t start;
    uint64_t count, bytes, stride;
  };

  // The next product is taken to be as long as this one, and has time to fetch for those after it.
  [[gnu::noinline]] void search(uint64_t steps) {
    const Design& design = *design_;
    if (seen_ <= *instruction_) seen_ = *instruction_, lead_ = 0;
    lead_ -= std::min(lead_, steps);
    if (lead_ > steps || !mask) return;
    drop();
    for (const uint32_t last = std::min(end_, seen_ + kReach); seen_ < last && lead_ <= steps;) {
      const Bits bits = Bits::at(instructions_, seen_++);
      const uint32_t opcode = design.common.opcode.get(bits);
      if (opcode == kLoad || opcode == kStore) add_transfer(design, *dram_, bits);
      if (opcode == kGemm) lead_ += multiplying_steps(design, bits);
    }
    const uint64_t work = steps * design.batch * design.block * design.block;
    lines_per_work_ = std::min((lines_left_ << kFractionBits) / work + 1, kMostLinesPerWork);
  }

  static uint64_t multiplying_steps(const Design& design, const Bits& bits) {
    const auto& f = design.gemm;
    if (f.reset.get(bits)) return 0;
    return uint64_t{f.uop_end.get(bits) - f.uop_bgn.get(bits)} * f.iter_out.get(bits) *
           f.iter_in.get(bits);
  }

  void drop() { lines_left_ = at_ = row_end_ = current_ = row_ = size_ = 0; }

  // The instruction has not been checked. One that would fault is passed over.
  void add_transfer(const Design& design, const Dram& dram, const Bits& bits) {
    const auto& f = design.memory;
    const bool stores = design.common.opcode.get(bits) == kStore;
    const uint32_t type = stores ? uint32_t{kOut} : f.memory_type.get(bits);
    if (type >= kMemoryTypes || !(mask >> type & 1)) return;
    const uint64_t element = design.element_bytes[type];
    Rows rows{0, f.y_size.get(bits), f.x_size.get(bits) * element, f.x_stride.get(bits) * element};
    // Rows within a line mostly share it with the tiles beside them, which have fetched it.
    if (!rows.count || rows.bytes < kLineBytes) return;
    const uint64_t span = (rows.count - 1) * rows.stride + rows.bytes;
    rows.start = uintptr_t(dram.find(f.dram_base.get(bits) * element, span, segments_[type]));
    if (!rows.start) return;
    if (rows.stride < rows.bytes + kLineBytes) rows.count = 1, rows.bytes = span;
    // Every row is taken to lie across lines as the first does.
    const uint64_t lines = (rows.start % kLineBytes + rows.bytes + kLineBytes - 1) / kLineBytes;
    rows.bytes = lines * kLineBytes;
    lines_left_ = std::min(lines_left_ + rows.count * lines, kMostLines);
    transfers_[size_++] = rows;
  }

  uintptr_t next_row() {
    if (row_ == transfers_[current_].count) row_ = 0, ++current_;
    const Rows& rows = transfers_[current_];
    const uintptr_t start = rows.start + row_++ * rows.stride;
    row_end_ = start + rows.bytes;
    return start;
  }

  uint64_t lines_left_ = 0, lines_per_work_ = 0;
  uintptr_t at_ = 0, row_end_ = 0;
  size_t current_ = 0, row_ = 0, size_ = 0;
  std::array<Rows, kReach> transfers_;
  std::array<size_t, kMemoryTypes> segments_ = {};  // where each memory's DRAM was found last
  uint32_t seen_ = 0;                               // the first instruction not looked at yet
  uint64_t lead_ = 0;  // the steps that have been looked at, and are still to be made

  const Design* design_ = nullptr;
  const Dram* dram_ = nullptr;
  const uint8_t* instructions_ = nullptr;
  const uint32_t* instruction_ = nullptr;
  uint32_t end_ = 0;
};

}  // namespace vtasim::fsim
