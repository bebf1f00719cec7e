// AVX2's short cut for signed inputs that are mostly small, as when each row is scaled by its peak.
// `vpmaddubsw` takes the weights plus 128 as its unsigned bytes, and two of its results are added
// as int16. That is safe while the four inputs of each such sum are *light*: those of one sign add
// up to 128 at most. The few inputs that break this are taken out, and multiplied one by one.
#pragma once

#include <cstdlib>

#include "kernel_avx2_bytes.h"

namespace vtasim::fsim {
namespace {

// With more heavy fours than this among so many slices, the short cut would not pay. The more
// columns there are, the less it matters how long they take to find.
constexpr size_t most_heavy(size_t slices, size_t columns) {
  columns = std::min<size_t>(columns, 64);
  return 4 + slices * (columns - 2) / (2 * columns + 4);
}

// The inputs of a product, as bytes, row after row.
struct LightInputs {
  static constexpr size_t kMostRows = 128, kMostSlices = 1536;  // They must stay in the L1 cache.
  static constexpr int kMostOfOneSign = INT16_MAX / UINT8_MAX;

  // An input that was taken out, in its place among four bytes, and the group of its weights.
  struct Outlier {
    int32_t acc, group;
    uint32_t bytes;
  };

  int8_t bytes[kMostSlices * kMaxSlice];
  Row rows[kMostRows];  // `inp` counts in `bytes`, and `tile` is what the row's sums start from.
  size_t outlier_count;
  Outlier outliers[3 * most_heavy(kMostSlices, SIZE_MAX)];  // One input alone is always light.

  // False if too many are heavy.
  VTASIM_TARGET bool take(const Product& p, const int16_t* inp) {
    struct {
      uint8_t row, tap, fours;
    } heavy[kMostSlices + 1];
    size_t heavy_slices = 0, heavy_fours = 0;
    const Vector ones = _mm256_set1_epi16(1), most = _mm256_set1_epi32(2 * kMostOfOneSign);
    int8_t* to = bytes;
    for (size_t r = 0; r < p.rows.size; ++r) {
      const Row row{p.rows[r].acc, int32_t(to - bytes), 0, 0};
      const int16_t* from = inp + p.rows[r].inp;
      Vector total = {};
      for (size_t t = 0; t < p.taps.size; ++t, to += kMaxSlice) {
        const Vector x = load_32(from + p.taps[t].inp);
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                         _mm_packs_epi16(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1)));
        // A four is a pair of neighbours, and the pair that lies four inputs further on.
        const Vector pairs = _mm256_add_epi16(x, _mm256_shuffle_epi32(x, 0x4E));
        const Vector size = _mm256_abs_epi16(x), sums = _mm256_madd_epi16(pairs, ones);
        const Vector sizes =
            _mm256_madd_epi16(_mm256_add_epi16(size, _mm256_shuffle_epi32(size, 0x4E)), ones);
        // This is twice the size of the inputs of the heavier sign.
        const Vector weight = _mm256_add_epi32(sizes, _mm256_abs_epi32(sums));
        const int fours = _mm256_movemask_ps(__m256(_mm256_cmpgt_epi32(weight, most))) & 0x33;
        heavy[heavy_slices] = {uint8_t(r), uint8_t(t), uint8_t(fours)};
        heavy_slices += fours != 0, heavy_fours += __builtin_popcount(fours);
        total = _mm256_add_epi32(total, sums);
      }
      if (heavy_fours > most_heavy((r + 1) * p.taps.size, p.columns.size)) return false;
      const auto lanes = Lanes<8>::Signed(total);
      rows[r] = row, rows[r].tile = INT8_MIN * (lanes[0] + lanes[1] + lanes[4] + lanes[5]);
    }
    outlier_count = 0;
    for (size_t at = 0; at < heavy_slices; ++at)
      for (unsigned fours = heavy[at].fours; fours; fours &= fours - 1)
        lighten(rows[heavy[at].row], heavy[at].tap * kMaxSlice + 2 * __builtin_ctz(fours));
    return true;
  }

 private:
  // Takes the largest inputs out of the four that starts at this place in the row.
  VTASIM_INLINE void lighten(const Row& row, size_t first) {
    constexpr int kPlaces[] = {0, 1, 4, 5};
    int8_t* four = bytes + row.inp + first;
    for (bool is_heavy = true; is_heavy;) {
      int largest = 0, sum = 0, sizes = 0;  // `largest` has its place in its low bits.
      VTASIM_UNROLL for (const int place : kPlaces) {
        largest = std::max(largest, std::abs(four[place]) * 8 + place);
        sum += four[place], sizes += std::abs(four[place]);
      }
      const int8_t input = std::exchange(four[largest % 8], 0);
      const size_t place = first + largest % 8;
      outliers[outlier_count++] = {row.acc, int32_t(place / 4),
                                   uint32_t{uint8_t(input)} << place % 4 * 8};
      is_heavy = sizes - largest / 8 + std::abs(sum - input) > 2 * kMostOfOneSign;
    }
  }
};
static_assert(sizeof(LightInputs) <= kSpareBytes);

// The panel is as `Unsigned` has it, but holds each tap once. The rows are those of the
// `LightInputs` in the spare room.
struct Light {
  static constexpr int kColumns = 1, kTaps = kPanelSlices;
  static constexpr size_t kWork = kMaxSlice * kMaxSlice;
  static constexpr int rows(int) { return 3; }
  static constexpr int taps(int) { return kTaps; }
  using Slice = Unsigned::Slice;

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    auto* to = reinterpret_cast<Slice*>(m.panel);
    for (const Tap& tap : taps) {
      Slice slice;
      Unsigned::arrange(slice, slice_at(m, *columns, tap), m.block);
      VTASIM_UNROLL for (int at = 0; at < 8; ++at)
        to->weights[at / 2][at % 2] = slice.weights[at / 2][at % 2] ^ _mm256_set1_epi8(INT8_MIN);
      ++to;
    }
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    const auto* slice = reinterpret_cast<const Slice*>(m.panel);
    const Slice* const end = slice + taps.size;
    const int8_t* inp = reinterpret_cast<const LightInputs*>(m.spare)->bytes + rows->inp;
    const size_t stride = taps.size * kMaxSlice;
    Vector sums[kHeight][2];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
      sums[r][0] = sums[r][1] = _mm256_set1_epi32(rows[r].tile);
    do {
      const auto& w = slice->weights;
      VTASIM_UNROLL for (int group = 0; group < 4; group += 2, inp = opaque(inp + 8)) {
        VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
          const Vector x0 = _mm256_set1_epi32(read<int32_t>(inp + r * stride));
          const Vector x1 = _mm256_set1_epi32(read<int32_t>(inp + r * stride + 4));
          VTASIM_UNROLL for (int v = 0; v < 2; ++v)
            Unsigned::dot_add_eight(sums[r][v], w[group][v], x0, w[group + 1][v], x1);
        }
      }
    } while (++slice != end);
    deliver<2>(sums, listed(rows), columns, m);
  }

  template <int kCols>
  VTASIM_INLINE static void run(const Product& p, const Column* column, const Operands& m) {
    run_panel<Light, kCols>(p, column, m);
    const auto& inputs = *reinterpret_cast<const LightInputs*>(m.spare);
    const auto* weights = reinterpret_cast<const Vector*>(m.panel);
    int32_t* const acc = m.acc + column->acc;
    const Span<LightInputs::Outlier> outliers{inputs.outliers, inputs.outlier_count};
    for (const auto [row, group, bytes] : outliers) {
      const Vector input = _mm256_set1_epi32(bytes);
      auto* sums = reinterpret_cast<Vector*>(acc + row);
      VTASIM_UNROLL for (int v = 0; v < 2; ++v) {
        const Vector products = _mm256_maddubs_epi16(weights[2 * group + v], input);
        sums[v] = _mm256_add_epi32(sums[v], _mm256_madd_epi16(products, _mm256_set1_epi16(1)));
      }
    }
  }
};

// Does the product, unless the short cut would not pay. `otherwise` does any part of it that turns
// out to be too heavy.
VTASIM_TARGET __attribute__((noinline)) bool multiply_light(
    const Product& p, const Operands& operands, void (*otherwise)(const Product&, const Operands&)) {
  // With fewer sums, even a look at the first row's inputs would cost too much.
  constexpr size_t kFewestSums = 128, kFewestRows = 12, kFewestColumns = 4, kFewestTaps = 4;
  if (p.rows.size * p.columns.size < kFewestSums || p.rows.size < kFewestRows ||
      p.columns.size < kFewestColumns || p.taps.size < kFewestTaps)
    return false;
  if (operands.finish) return false;  // It would come before the outliers.
  // The largest of some equal parts.
  const auto share = [](size_t total, size_t most) {
    const Split split(total, most);
    return split.size + (split.large != 0);
  };
  const size_t rows = share(p.rows.size, LightInputs::kMostRows);
  const size_t taps =
      share(p.taps.size, std::min<size_t>(Light::kTaps, LightInputs::kMostSlices / rows));
  auto& inputs = *reinterpret_cast<LightInputs*>(operands.spare);
  for (size_t row = 0; row < p.rows.size; row += rows) {
    Operands m = operands;
    for (size_t tap = 0; tap < p.taps.size; tap += taps, m.start = nullptr) {
      Product part{{&p.rows[row], std::min(rows, p.rows.size - row)}, p.columns,
                   {&p.taps[tap], std::min(taps, p.taps.size - tap)}};
      if (inputs.take(part, reinterpret_cast<const int16_t*>(m.inp))) {
        part.rows.data = inputs.rows;
        multiply_by_panels<Light>(part, m);
      } else if (row || tap) {
        otherwise(part, m);
      } else {
        return false;
      }
    }
  }
  return true;
}

}  // namespace
}  // namespace vtasim::fsim
