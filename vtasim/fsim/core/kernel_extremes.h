// Counts the bytes at the ends of int8. Compiled once per kernel, like kernel_sweep.h.
#pragma once

#include "kernel_sweep.h"

namespace vtasim::fsim {
namespace {

// Counts in each of a vector's lanes.
template <size_t kBytes>
class ExtremeCounts {
 public:
  explicit ExtremeCounts(Extremes& totals) : totals_(totals) {}

  // Takes as many whole vectors as there are, and returns where they end.
  VTASIM_INLINE const int8_t* add(const int8_t* at, const int8_t* end) {
    for (; at + kBytes <= end; at += kBytes) {
      Bytes bytes;
      std::memcpy(&bytes, at, kBytes);
      highest_ -= bytes == INT8_MAX, lowest_ -= bytes == INT8_MIN;  // True is minus one.
      if (++vectors_ == INT8_MAX) flush();
    }
    return at;
  }

  VTASIM_INLINE void flush() {
    int8_t counts[2][kBytes];
    std::memcpy(counts[0], &highest_, kBytes), std::memcpy(counts[1], &lowest_, kBytes);
    uint16_t highest = 0, lowest = 0;
    for (size_t lane = 0; lane < kBytes; ++lane)
      highest += counts[0][lane], lowest += counts[1][lane];
    totals_.highest += highest, totals_.lowest += lowest;
    highest_ = lowest_ = Bytes{}, vectors_ = 0;
  }

 private:
  using Bytes = typename VectorOf<int8_t, kBytes>::Type;

  Bytes highest_ = {}, lowest_ = {};
  int vectors_ = 0;
  Extremes& totals_;
};

template <size_t kBytes>
VTASIM_TARGET Extremes count_extremes(const int8_t* row, const Rectangle& shape) {
  Extremes totals{};
  ExtremeCounts<kBytes> wide(totals);
  ExtremeCounts<kUsualLanes> narrow(totals);
  for (size_t y = 0; y < shape.rows; ++y, row += shape.to_stride) {
    const int8_t* const end = row + shape.values;
    for (const int8_t* at = narrow.add(wide.add(row, end), end); at < end; ++at)
      totals.highest += *at == INT8_MAX, totals.lowest += *at == INT8_MIN;
  }
  wide.flush(), narrow.flush();
  return totals;
}

}  // namespace
}  // namespace vtasim::fsim
