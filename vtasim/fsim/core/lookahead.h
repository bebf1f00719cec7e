// Brings the DRAM that the next instructions will touch into the host's cache while a GEMM
// multiplies, much as VTA's load unit works ahead of its compute unit. It changes no result.
#pragma once

#include "memory.h"

namespace vtasim::fsim {

class Lookahead {
 public:
  static constexpr int kFractionBits = 24;

  // Runs of whole cache lines, at the host's addresses.
  struct Rows {
    uintptr_t start;
    uint32_t count, lines;
    uint64_t stride;
  };

  struct Aim {
    Span<Rows> targets;
    uint32_t lines = 0;           // in all of them, or fewer
    uint32_t lines_per_work = 0;  // with kFractionBits
  };

  // The targets must last until the next call.
  void aim(const Aim& aim) {
    lines_left_ = aim.lines, lines_per_work_ = aim.lines_per_work;
    rows_ = aim.targets.data;
    at_ = row_end_ = row_ = 0;
  }

  // Fetches the share of `work` multiplications. All at once would stall the host's loads.
  [[gnu::always_inline]] void advance(uint64_t work) {
    if (!lines_left_) return;
    uint64_t lines = std::min((work * lines_per_work_ >> kFractionBits) + 1, lines_left_);
    lines_left_ -= lines;
    uintptr_t at = at_;
    for (; lines; --lines, at += kLineBytes) {
      if (at == row_end_) at = next_row();
      __builtin_prefetch(reinterpret_cast<const void*>(at), 0, kSecondLevel);
    }
    at_ = at;
  }

 private:
  uintptr_t next_row() {
    if (row_ == rows_->count) row_ = 0, ++rows_;
    const uintptr_t start = rows_->start + row_++ * rows_->stride;
    row_end_ = start + rows_->lines * kLineBytes;
    return start;
  }

  uint64_t lines_left_ = 0, lines_per_work_ = 0;
  uintptr_t at_ = 0, row_end_ = 0;
  const Rows* rows_ = nullptr;
  size_t row_ = 0;
};

}  // namespace vtasim::fsim
