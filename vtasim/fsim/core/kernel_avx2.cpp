// The AVX2 kernel. `vpmaddubsw` saturates, so inputs are held as int16, weights are widened as they
// are repacked, and `vpmaddwd` does the work.
#include "kernel.h"

// GCC 9 cannot bind a reference to an array of one of these vectors.
#if defined(__x86_64__) && (defined(__clang__) || __GNUC__ >= 10)
#include "kernel_avx2_light.h"
#include "kernel_extremes.h"
#include "kernel_passes.h"

namespace vtasim::fsim {
namespace {

// Assembly, so that the compiler does not regroup the additions and run out of registers.
VTASIM_TARGET inline void dot_add(Vector& sum, Vector inputs, Vector weights) {
  Vector products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sum), "=&x"(products)
      : "x"(inputs), "x"(weights));
}

// Writes four vectors of eight outputs by two inputs, `stride` apart. Each dword of `a` holds a
// pair of weights of outputs 0 and 1 (4 and 5 in its upper half); `b` holds 2 and 3 (6 and 7).
VTASIM_TARGET inline void widen_pairs(Vector* to, size_t stride, Vector a, Vector b) {
  const Vector halves[2] = {_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)};
  VTASIM_UNROLL for (int h = 0; h < 2; ++h) {
    const Vector signs = _mm256_cmpgt_epi8(Vector{}, halves[h]);
    to[2 * h * stride] = _mm256_unpacklo_epi8(halves[h], signs);
    to[(2 * h + 1) * stride] = _mm256_unpackhi_epi8(halves[h], signs);
  }
}

// A lane per output. For each tap and pair of inputs, the panel holds a vector per eight outputs.
template <int kSlice>
struct Packed {
  static constexpr int kVectors = kSlice / 8, kPairs = kSlice / 2;
  static constexpr int kColumns = 2 / kVectors, kTaps = 36 * kColumns;
  static constexpr int rows(int) { return 6; }
  static constexpr int taps(int) { return kTaps; }
  static constexpr size_t kWork = kSlice * kSlice;
  static_assert(kTaps * kPairs * 2 * sizeof(Vector) <= kPanelBytes);

  VTASIM_TARGET static inline void pack_eight(Vector* to, size_t stride, const int8_t* from,
                                              size_t block) {
    if constexpr (kSlice == 8) {
      const Vector interleave = _mm256_broadcastsi128_si256(
          _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15));
      widen_pairs(to, stride, _mm256_shuffle_epi8(load_halves(from, from + 32), interleave),
                  _mm256_shuffle_epi8(load_halves(from + 16, from + 48), interleave));
    } else {
      Vector w[4];
      VTASIM_UNROLL for (int o = 0; o < 4; ++o)
        w[o] = load_halves(from + o * block, from + (o + 4) * block);
      widen_pairs(to, stride, _mm256_unpacklo_epi16(w[0], w[1]), _mm256_unpacklo_epi16(w[2], w[3]));
      widen_pairs(to + 4 * stride, stride, _mm256_unpackhi_epi16(w[0], w[1]),
                  _mm256_unpackhi_epi16(w[2], w[3]));
    }
  }

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    constexpr int kWidth = kCols * kVectors;
    auto* to = reinterpret_cast<Vector*>(m.panel);
    for (const Tap& tap : taps) {
      VTASIM_UNROLL for (int v = 0; v < kWidth; ++v) {
        const int8_t* slice = slice_at(m, columns[v / kVectors], tap);
        pack_eight(to + v, kWidth, slice + v % kVectors * 8 * m.block, m.block);
      }
      to += kPairs * kWidth;
    }
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    constexpr int kWidth = kCols * kVectors;
    const auto* panel = reinterpret_cast<const Vector*>(m.panel);
    Vector sums[kHeight][kWidth];
    ptrdiff_t inputs[kHeight];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
      inputs[r] = rows[r].inp;
      VTASIM_UNROLL for (int v = 0; v < kWidth; ++v) sums[r][v] = Vector{};
    }
    const Tap* tap = taps.begin();
    do {
      const int16_t* inp = reinterpret_cast<const int16_t*>(m.inp) + tap->inp;
      VTASIM_UNROLL for (int pair = 0; pair < kPairs; ++pair, panel += kWidth) {
        VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
          const Vector x = _mm256_set1_epi32(read<int32_t>(inp + inputs[r]));
          VTASIM_UNROLL for (int v = 0; v < kWidth; ++v) dot_add(sums[r][v], x, panel[v]);
        }
        inp = opaque(inp + 2);
      }
    } while (++tap != taps.end());
    deliver<kVectors>(sums, listed(rows), columns, m);
  }
};

// Slices of 16 as they lie: a vector per output, whose lanes are added together at the end.
struct Direct {
  static constexpr size_t kRows = 1;

  // Within each half: the sums of `a` and `b`'s lanes 0 and 2, then of their lanes 1 and 3.
  VTASIM_TARGET static inline Vector fold_32(Vector a, Vector b) {
    return _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
  }

  // Within each half: the sum of each of four vectors.
  VTASIM_TARGET static inline Vector fold(Vector a, Vector b, Vector c, Vector d) {
    const Vector first = fold_32(a, b), last = fold_32(c, d);
    return _mm256_add_epi32(_mm256_unpacklo_epi64(first, last), _mm256_unpackhi_epi64(first, last));
  }

  VTASIM_INLINE static void dot(const Row& row, const Column& column, Span<Tap> taps,
                                const Operands& m, size_t block) {
    const int16_t* inp = reinterpret_cast<const int16_t*>(m.inp) + row.inp;
    Vector tile[1][2];
    VTASIM_UNROLL for (size_t first = 0; first < kMaxSlice; first += 8) {
      Vector s[8] = {};
      for (const Tap& tap : taps) {
        const int8_t* from = slice_at(m, column, tap) + first * block;
        if (first == 0) prefetch_later_weights(from);
        const Vector x = load_32(inp + tap.inp);
        VTASIM_UNROLL for (int o = 0; o < 8; ++o)
          dot_add(s[o], x, _mm256_cvtepi8_epi16(load_16(from + o * block)));
      }
      const Vector low = fold(s[0], s[1], s[2], s[3]), high = fold(s[4], s[5], s[6], s[7]);
      tile[0][first / 8] = _mm256_add_epi32(_mm256_blend_epi32(low, high, 0xF0),
                                            _mm256_permute2x128_si256(low, high, 0x21));
    }
    deliver<2>(tile, listed(&row), &column, m);
  }
};

// Slices of 16 with weights on the diagonal alone. Two taps are multiplied at a time, and the panel
// holds their diagonals interleaved. An odd last tap goes with itself, under weights of zero.
struct Diagonal {
  static constexpr int kColumns = 1, kTaps = 256;
  static constexpr int rows(int) { return 5; }
  static constexpr int taps(int) { return kTaps; }
  static constexpr size_t kWork = kMaxSlice * kMaxSlice;
  static_assert(kTaps * sizeof(Vector) <= kPanelBytes);

  // The place of each weight of outputs `output` and `output + 1` that is on the diagonal.
  VTASIM_INLINE static Vector on_diagonal(int output) {
    const Vector first_two = _mm256_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                                              -1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14);
    return _mm256_cmpeq_epi8(first_two, _mm256_set1_epi8(char(output)));
  }

  VTASIM_INLINE static Vector load_two(const int8_t* slice, int output, size_t block) {
    return load_halves(slice + output * block, slice + (output + 1) * block);
  }

  VTASIM_INLINE static bool suits(const int8_t* slice, size_t block) {
    VTASIM_UNROLL for (int output = 0; output < 16; output += 2)
      if (!_mm256_testc_si256(on_diagonal(output), load_two(slice, output, block))) return false;
    return true;
  }

  VTASIM_INLINE static Vector diagonal_of(const int8_t* slice, size_t block) {
    Vector both = {};
    VTASIM_UNROLL for (int output = 0; output < 16; output += 2)
      both |= load_two(slice, output, block);
    return _mm256_cvtepi8_epi16(_mm256_castsi256_si128(both) | _mm256_extracti128_si256(both, 1));
  }

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    auto* to = reinterpret_cast<Vector*>(m.panel);
    for (size_t t = 0; t < taps.size; t += 2) {
      const Vector first = diagonal_of(slice_at(m, *columns, taps[t]), m.block);
      const Vector second =
          t + 1 < taps.size ? diagonal_of(slice_at(m, *columns, taps[t + 1]), m.block) : Vector{};
      to[t] = _mm256_unpacklo_epi16(first, second);
      to[t + 1] = _mm256_unpackhi_epi16(first, second);
    }
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    const auto* panel = reinterpret_cast<const Vector*>(m.panel);
    const auto* inp = reinterpret_cast<const int16_t*>(m.inp);
    Vector totals[kHeight][2];
    ptrdiff_t inputs[kHeight];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
      inputs[r] = rows[r].inp, totals[r][0] = totals[r][1] = Vector{};
    size_t t = 0;
    do {
      const int16_t* first = inp + taps[t].inp;
      const int16_t* second = inp + taps[std::min(t + 1, taps.size - 1)].inp;
      VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
        const Vector a = load_32(first + inputs[r]), b = load_32(second + inputs[r]);
        dot_add(totals[r][0], _mm256_unpacklo_epi16(a, b), panel[t]);
        dot_add(totals[r][1], _mm256_unpackhi_epi16(a, b), panel[t + 1]);
      }
    } while ((t += 2) < taps.size);
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
      const Vector low = totals[r][0], high = totals[r][1];
      totals[r][0] = _mm256_permute2x128_si256(low, high, 0x20);
      totals[r][1] = _mm256_permute2x128_si256(low, high, 0x31);
    }
    deliver<2>(totals, listed(rows), columns, m);
  }
};

VTASIM_INLINE void multiply_dense(const Product& p, const Operands& m) {
  constexpr auto as_int16 = multiply_by_panels<Always<Packed<16>>>;
  if (!multiply_unsigned(p, m) && !multiply_light(p, m, as_int16)) as_int16(p, m);
}

struct Shapes {
  static constexpr auto narrow = multiply_by_panels<Always<Packed<8>>>;
  static constexpr auto dense = multiply_dense;
  static constexpr auto diagonal = multiply_by_panels<Always<Diagonal>>;
  static constexpr auto is_diagonal = Diagonal::suits;
  using Direct = fsim::Direct;
};

VTASIM_TARGET void load_inp(std::byte* to, const int8_t* from, const Rectangle& shape) {
  const Rectangle r = shape;
  for (size_t y = 0; y < r.rows; ++y) {
    int16_t* dst = reinterpret_cast<int16_t*>(to) + y * r.to_stride;
    const int8_t* src = from + y * r.from_stride;
    size_t x = 0;
    _Pragma("GCC unroll 4") for (; x + 16 <= r.values; x += 16)
      _mm256_storeu_si256(reinterpret_cast<Vector*>(dst + x),
                          _mm256_cvtepi8_epi16(load_16(src + x)));
    for (; x < r.values; ++x) dst[x] = src[x];
    if (y + 1 == r.rows) break;
    for (; x < r.to_stride; x += 8)
      _mm_storeu_si128(reinterpret_cast<__m128i*>(dst + x), __m128i{});
  }
}

// Of sixteen values from each.
VTASIM_INLINE Vector low_bytes(const int32_t* first, const int32_t* last) {
  const Vector mask = _mm256_set1_epi32(0xFF), in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  const Vector words[] = {_mm256_packus_epi32(load_32(first) & mask, load_32(first + 8) & mask),
                          _mm256_packus_epi32(load_32(last) & mask, load_32(last + 8) & mask)};
  return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(words[0], words[1]), in_order);
}

VTASIM_TARGET void store_out(int8_t* to, const int32_t* from, const Rectangle& shape) {
  const Rectangle r = shape;
  for (size_t y = 0; y < r.rows; ++y) {
    int8_t* dst = to + y * r.to_stride;
    const int32_t* src = from + y * r.from_stride;
    size_t x = 0;
    for (; x + 32 <= r.values; x += 32)
      _mm256_storeu_si256(reinterpret_cast<Vector*>(dst + x), low_bytes(src + x, src + x + 16));
    for (; x + 16 <= r.values; x += 16)
      _mm_storeu_si128(reinterpret_cast<__m128i*>(dst + x),
                       _mm256_castsi256_si128(low_bytes(src + x, src + x)));
    for (; x < r.values; ++x) dst[x] = int8_t(src[x]);
  }
}

bool handles(size_t, size_t block) { return block >= 8; }

}  // namespace

const Kernel* avx2_kernel() {
  static const Kernel kernel{"avx2", 2, 0, handles, load_inp, store_out,
                             multiply_products<Shapes>, Lanes<8>::sweep, make_passes<8>,
                             count_extremes<32>, true};
  return __builtin_cpu_supports("avx2") ? &kernel : nullptr;
}

}  // namespace vtasim::fsim
#else
const vtasim::fsim::Kernel* vtasim::fsim::avx2_kernel() { return nullptr; }
#endif
