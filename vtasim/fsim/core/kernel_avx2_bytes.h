// AVX2's short cut for inputs that are not negative, as after a ReLU. `vpmaddubsw` then takes 32 of
// them at a time as bytes, and cannot saturate. Two of its results are even added as int16, which
// is safe unless their four weights are heavy.
#pragma once

#include "kernel_avx2.h"

namespace vtasim::fsim {
namespace {

// A lane per output. For each tap and group of four inputs, the panel holds a vector per eight
// outputs. A tap with heavy weights is there twice, with half of them each time.
struct Unsigned {
  static constexpr int kColumns = 1, kTaps = kPanelSlices / 2;
  static constexpr size_t kWork = kMaxSlice * kMaxSlice;
  static constexpr int rows(int) { return 3; }
  static constexpr int taps(int) { return kTaps; }

  struct Slice {
    Vector weights[4][2];
  };
  struct Panel {
    Slice slices[2 * kTaps];
    int32_t inputs[2 * kTaps];
    size_t size;
  };
  static_assert(sizeof(Panel) <= kPanelBytes);

  VTASIM_INLINE static void arrange(Slice& to, const int8_t* slice, size_t block) {
    VTASIM_UNROLL for (int v = 0; v < 2; ++v, slice += 8 * block) {
      Vector w[4];
      VTASIM_UNROLL for (int o = 0; o < 4; ++o)
        w[o] = load_halves(slice + o * block, slice + (o + 4) * block);
      const Vector first[] = {_mm256_unpacklo_epi32(w[0], w[1]), _mm256_unpackhi_epi32(w[0], w[1])};
      const Vector last[] = {_mm256_unpacklo_epi32(w[2], w[3]), _mm256_unpackhi_epi32(w[2], w[3])};
      VTASIM_UNROLL for (int half = 0; half < 2; ++half) {
        to.weights[2 * half][v] = _mm256_unpacklo_epi64(first[half], last[half]);
        to.weights[2 * half + 1][v] = _mm256_unpackhi_epi64(first[half], last[half]);
      }
    }
  }

  // Whether some inputs could overflow an int16 that takes two pairs of products.
  VTASIM_INLINE static bool is_heavy(const Slice& slice) {
    constexpr int16_t kMostOfOneSign = INT16_MAX / INT8_MAX;
    const Vector ones = _mm256_set1_epi8(1);
    Vector most = {};
    VTASIM_UNROLL for (int group = 0; group < 4; group += 2) {
      VTASIM_UNROLL for (int v = 0; v < 2; ++v) {
        const Vector a = slice.weights[group][v], b = slice.weights[group + 1][v];
        const Vector sum =
            _mm256_add_epi16(_mm256_maddubs_epi16(ones, a), _mm256_maddubs_epi16(ones, b));
        const Vector sizes = _mm256_add_epi16(_mm256_maddubs_epi16(_mm256_abs_epi8(a), ones),
                                              _mm256_maddubs_epi16(_mm256_abs_epi8(b), ones));
        // This is twice the size of the weights of the heavier sign.
        most = _mm256_max_epi16(most, _mm256_add_epi16(sizes, _mm256_abs_epi16(sum)));
      }
    }
    return _mm256_movemask_epi8(_mm256_cmpgt_epi16(most, _mm256_set1_epi16(2 * kMostOfOneSign)));
  }

  VTASIM_INLINE static bool is_heavy(const Column& column, const Tap& tap, const Operands& m) {
    Slice slice;
    arrange(slice, slice_at(m, column, tap), m.block);
    return is_heavy(slice);
  }

  VTASIM_INLINE static void halve(Slice& slice, Slice& other_half) {
    const Vector offset = _mm256_set1_epi8(INT8_MIN);  // The average is of unsigned bytes.
    VTASIM_UNROLL for (int at = 0; at < 8; ++at) {
      Vector& whole = slice.weights[at / 2][at % 2];
      const Vector half = _mm256_avg_epu8(whole ^ offset, offset) ^ offset;
      other_half.weights[at / 2][at % 2] = half;
      whole = _mm256_sub_epi8(whole, half);
    }
  }

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    auto& panel = *reinterpret_cast<Panel*>(m.panel);
    size_t size = 0;
    for (const Tap& tap : taps) {
      Slice& slice = panel.slices[size];
      arrange(slice, slice_at(m, *columns, tap), m.block);
      panel.inputs[size++] = tap.inp;
      if (!is_heavy(slice)) continue;
      halve(slice, panel.slices[size]);
      panel.inputs[size++] = tap.inp;
    }
    panel.size = size;
  }

  // Assembly, so that the compiler keeps the order, and with it the sums in registers.
  VTASIM_INLINE static void dot_add_eight(Vector& sum, Vector x0, Vector w0, Vector x1, Vector w1) {
    Vector first, second;
    asm volatile(
        "vpmaddubsw %4, %3, %1\n\tvpmaddubsw %6, %5, %2\n\tvpaddw %2, %1, %1\n\t"
        "vpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
        : "+x"(sum), "=&x"(first), "=&x"(second)
        : "x"(x0), "x"(w0), "x"(x1), "x"(w1), "x"(_mm256_set1_epi16(1)));
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap>,
                                 const Operands& m) {
    const auto& panel = *reinterpret_cast<const Panel*>(m.panel);
    Vector sums[kHeight][2];
    const std::byte* inputs[kHeight];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
      inputs[r] = m.inp + rows[r].inp, sums[r][0] = sums[r][1] = Vector{};
    size_t at = 0;
    do {
      const auto& w = panel.slices[at].weights;
      VTASIM_UNROLL for (int group = 0; group < 4; group += 2) {
        VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
          const std::byte* inp = inputs[r] + panel.inputs[at] + 4 * group;
          const Vector x0 = _mm256_set1_epi32(read<int32_t>(inp));
          const Vector x1 = _mm256_set1_epi32(read<int32_t>(inp + 4));
          VTASIM_UNROLL for (int v = 0; v < 2; ++v)
            dot_add_eight(sums[r][v], x0, w[group][v], x1, w[group + 1][v]);
        }
      }
    } while (++at != panel.size);
    deliver<2>(sums, listed(rows), columns, m);
  }
};

// False if any is negative. It takes whole pairs of slices, the last of which may overlap.
VTASIM_INLINE bool narrow(std::byte* to, const int16_t* from, size_t count) {
  constexpr size_t kPair = 2 * kMaxSlice;
  for (size_t done = 0; done < count; done += kPair) {
    const size_t at = std::min(done, count - kPair);
    const Vector bytes = _mm256_packs_epi16(load_32(from + at), load_32(from + at + kMaxSlice));
    if (_mm256_movemask_epi8(bytes)) return false;
    _mm256_storeu_si256(reinterpret_cast<Vector*>(to + at), _mm256_permute4x64_epi64(bytes, 0xD8));
  }
  return true;
}

// Does the product, unless it has a negative input or the short cut would not pay.
VTASIM_TARGET __attribute__((noinline)) bool multiply_unsigned(Product p, Operands m) {
  constexpr size_t kFewestRows = 6;
  if (p.rows.size < kFewestRows || p.taps.size > kMostTaps) return false;
  size_t reach = 0;
  for (const Row& row : p.rows) reach = std::max(reach, size_t(row.inp) + kMaxSlice);
  if (reach < 2 * kMaxSlice) return false;
  // Narrowing a slice of inputs takes half the time that a step saves.
  const size_t room = std::min(kSpareBytes, p.rows.size * p.columns.size * p.taps.size * kMaxSlice);

  Tap taps[kMostTaps];
  size_t used = 0;
  for (size_t first = 0, end = 0; first < p.taps.size; first = end) {
    // Taps whose inputs overlap are narrowed together.
    Stretch values = stretch(p.taps[first].inp, reach);
    while (++end < p.taps.size && values.meets(stretch(p.taps[end].inp, reach)))
      values.cover(stretch(p.taps[end].inp, reach));
    const size_t count = values.end - values.begin;
    const auto* from = reinterpret_cast<const int16_t*>(m.inp) + values.begin;
    if (used + count > room || !narrow(m.spare + used, from, count)) return false;
    for (size_t t = first; t < end; ++t)
      taps[t] = p.taps[t], taps[t].inp += used - values.begin;
    used += count;
  }
  if (Unsigned::is_heavy(p.columns[0], p.taps[0], m) &&
      Unsigned::is_heavy(p.columns[p.columns.size - 1], p.taps[p.taps.size - 1], m))
    return false;  // Most taps would be there twice.
  p.taps.data = taps, m.inp = m.spare;
  multiply_by_panels<Always<Unsigned>>(p, m);
  return true;
}

}  // namespace
}  // namespace vtasim::fsim
