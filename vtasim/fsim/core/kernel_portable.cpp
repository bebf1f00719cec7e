// The kernel for any CPU and any design. Both operands are gathered into lines of int16, so that
// the inner loop is the plain dot product which compilers vectorise well.
#include <algorithm>

#include "kernel.h"

#define VTASIM_TARGET
#include "kernel_extremes.h"
#include "kernel_passes.h"

namespace vtasim::fsim {
namespace {

constexpr size_t kLine = 576;
static_assert((kMaxSlice + 1) * kLine * sizeof(int16_t) <= kPanelBytes);

// A line's sum is far from overflowing; only the accumulator wraps.
template <size_t kSlice>
void add_dots(int32_t* acc, const int16_t* inputs, const int16_t* weights, size_t depth) {
  constexpr size_t kTogether = std::min<size_t>(kSlice, 8);
  for (size_t first = 0; first < kSlice; first += kTogether) {
    int32_t sums[kTogether] = {};
    for (size_t i = 0; i < depth; ++i)
      for (size_t o = 0; o < kTogether; ++o)
        sums[o] += int32_t{inputs[i]} * weights[(first + o) * kLine + i];
    for (size_t o = 0; o < kTogether; ++o)
      acc[first + o] = int32_t(uint32_t(acc[first + o]) + uint32_t(sums[o]));
  }
}

template <size_t kSlice>
void multiply_column(Span<Row> rows, const Column& column, Span<Tap> taps, const Operands& m) {
  int16_t* weights = reinterpret_cast<int16_t*>(m.panel);
  int16_t* inputs = weights + kSlice * kLine;
  for (size_t t = 0; t < taps.size; ++t) {
    const int8_t* slice = slice_at(m, column, taps[t]);
    for (size_t o = 0; o < kSlice; ++o) {
      int8_t line[kSlice];  // a copy cannot alias the panel, which frees the compiler's hands
      std::memcpy(line, slice + o * m.block, kSlice);
      std::copy_n(line, kSlice, weights + o * kLine + t * kSlice);
    }
  }
  for (const Row& row : rows) {
    const int16_t* from = reinterpret_cast<const int16_t*>(m.inp) + row.inp;
    for (size_t t = 0; t < taps.size; ++t)
      std::memcpy(inputs + t * kSlice, from + taps[t].inp, kSlice * sizeof(int16_t));
    add_dots<kSlice>(m.acc + column.acc + row.acc, inputs, weights, taps.size * kSlice);
  }
}

template <size_t kSlice = kMaxSlice>
void multiply(Span<Product> products, const Operands& m) {
  if constexpr (kSlice > 1)
    if (m.block < kSlice) return multiply<kSlice / 2>(products, m);
  constexpr size_t kTaps = kLine / kSlice;
  for (const Product& p : products)
    for (const Column& column : p.columns)
      for (size_t done = 0; done < p.taps.size; done += kTaps)
        multiply_column<kSlice>(p.rows, column,
                                {&p.taps[done], std::min(kTaps, p.taps.size - done)}, m);
}

template <class To, class From>
void convert(To* to, const From* from, const Rectangle& r) {
  for (size_t y = 0; y < r.rows; ++y)
    std::transform(from + y * r.from_stride, from + y * r.from_stride + r.values,
                   to + y * r.to_stride, [](From value) { return To(value); });
}

void load_inp(std::byte* to, const int8_t* from, const Rectangle& r) {
  auto* values = reinterpret_cast<int16_t*>(to);
  convert(values, from, r);
  for (size_t y = 1; y < r.rows; ++y)
    std::fill(values + (y - 1) * r.to_stride + r.values, values + y * r.to_stride, 0);
}

void sweep(int32_t* acc, size_t lanes, const Sweep& s) {
  lanes % 4 ? Lanes<1>::sweep(acc, lanes, s) : Lanes<4>::sweep(acc, lanes, s);
}

void make_any_passes(int32_t* acc, size_t lanes, Span<Pass> passes, size_t width) {
  if (lanes % 4) return Passes<1, 0>::make(acc, lanes, passes, width);
  Passes<4, 0>::make(acc, lanes, passes, width);
}

bool handles(size_t, size_t) { return true; }

}  // namespace

const Kernel* portable_kernel() {
  static const Kernel kernel{"portable", 2, 0, handles, load_inp, convert<int8_t, int32_t>,
                             multiply<>, sweep, make_any_passes, count_extremes<16>};
  return &kernel;
}

}  // namespace vtasim::fsim
