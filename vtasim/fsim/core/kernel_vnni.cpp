// The AVX-512 VNNI kernel. `vpdpbusd` multiplies unsigned bytes by signed ones, so inputs are held
// plus 128, and every sum starts from minus 128 times the sum of its weights. Nothing saturates.
#include "kernel.h"

#if defined(__x86_64__) && defined(__GNUC__)
// GCC 12 warns about its own intrinsics' deliberately undefined operands.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>

#define VTASIM_TARGET __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni")))
#include "kernel_panels.h"
#include "kernel_extremes.h"
#include "kernel_passes.h"

namespace vtasim::fsim {
namespace {

using Vector = __m512i;

// Each takes four vectors, and the columns' starting sums take at most as many.
static_assert((kPanelSlices + 1) * 4 * sizeof(Vector) <= kPanelBytes);

// Assembly, because GCC surrounds the intrinsic with register copies, and would change the order.
VTASIM_TARGET inline void dot_add(Vector& sum, Vector inputs, Vector weights) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
}

VTASIM_TARGET inline Vector offsets() { return _mm512_set1_epi8(-128); }

VTASIM_TARGET inline __m128i load_16(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

VTASIM_TARGET inline void store_16(void* to, __m128i bytes) {
  _mm_storeu_si128(static_cast<__m128i*>(to), bytes);
}

VTASIM_TARGET inline void add_to(int32_t* acc, Vector sum) {
  _mm512_storeu_si512(acc, _mm512_add_epi32(_mm512_loadu_si512(acc), sum));
}

VTASIM_TARGET inline void add_to(int32_t* acc, __m256i sum) {
  auto* at = reinterpret_cast<__m256i*>(acc);
  _mm256_storeu_si256(at, _mm256_add_epi32(_mm256_loadu_si256(at), sum));
}

// The sums of neighbouring lanes: those of `a`, then those of `b`.
VTASIM_TARGET inline Vector add_neighbours(Vector a, Vector b) {
  const Vector even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  const Vector odd = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
  return _mm512_add_epi32(_mm512_permutex2var_epi32(a, even, b),
                          _mm512_permutex2var_epi32(a, odd, b));
}

// The 16 weights each of outputs `4 * quarter` to `4 * quarter + 3` of a slice.
VTASIM_TARGET inline Vector load_quarter(const int8_t* slice, int quarter, size_t block) {
  const int8_t* from = slice + 4 * quarter * block;
  if (__builtin_expect(block == kMaxSlice, true)) return _mm512_loadu_si512(from);
  Vector rows = _mm512_castsi128_si512(load_16(from));
  rows = _mm512_inserti32x4(rows, load_16(from + block), 1);
  rows = _mm512_inserti32x4(rows, load_16(from + 2 * block), 2);
  return _mm512_inserti32x4(rows, load_16(from + 3 * block), 3);
}

// Lane `4 * n + quarter` holds output `4 * quarter + n`, as when a slice's quarters are overlaid.
VTASIM_TARGET inline Vector quarters_in_order(Vector sums) {
  const Vector order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return _mm512_permutexvar_epi32(order, sums);
}

// A panel begins with each column's starting sums. Returns the weights that follow them.
template <int kHeight, int kCols>
VTASIM_INLINE const Vector* start_tile(Vector (&sums)[kHeight][kCols], const Operands& m) {
  const auto* panel = reinterpret_cast<const Vector*>(m.panel);
  VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
    VTASIM_UNROLL for (int c = 0; c < kCols; ++c) sums[r][c] = panel[c];
  return panel + kCols;
}

template <int kHeight, int kCols>
VTASIM_INLINE const Vector* start_tile(Vector (&sums)[kHeight][kCols], ptrdiff_t (&inputs)[kHeight],
                                       const Row* rows, const Operands& m) {
  VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) inputs[r] = rows[r].inp;
  return start_tile(sums, m);
}

// Slices of 16: a lane per output. For each tap and column, the panel holds a vector per group of
// four inputs.
struct Wide {
  static constexpr size_t kWork = kMaxSlice * kMaxSlice;
  static constexpr int rows(int columns) { return columns == 4 ? 6 : 8; }
  static constexpr int taps(int columns) { return kPanelSlices / columns; }

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    const Vector low = _mm512_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28, 1, 5, 9, 13, 17, 21, 25, 29);
    const Vector high = _mm512_add_epi32(low, _mm512_set1_epi32(2));
    auto* panel = reinterpret_cast<Vector*>(m.panel);
    for (int c = 0; c < kCols; ++c) {
      Vector excess_0 = {}, excess_1 = {}, *to = panel + kCols + 4 * c;
      const Column column = columns[c];
      for (const Tap& tap : taps) {
        const int8_t* slice = slice_at(m, column, tap);
        Vector w[4];
        VTASIM_UNROLL for (int q = 0; q < 4; ++q) w[q] = load_quarter(slice, q, m.block);
        const Vector first01 = _mm512_permutex2var_epi32(w[0], low, w[1]);
        const Vector first23 = _mm512_permutex2var_epi32(w[0], high, w[1]);
        const Vector last01 = _mm512_permutex2var_epi32(w[2], low, w[3]);
        const Vector last23 = _mm512_permutex2var_epi32(w[2], high, w[3]);
        dot_add(excess_0, offsets(), to[0] = _mm512_shuffle_i32x4(first01, last01, 0x44));
        dot_add(excess_1, offsets(), to[1] = _mm512_shuffle_i32x4(first01, last01, 0xEE));
        dot_add(excess_0, offsets(), to[2] = _mm512_shuffle_i32x4(first23, last23, 0x44));
        dot_add(excess_1, offsets(), to[3] = _mm512_shuffle_i32x4(first23, last23, 0xEE));
        to += 4 * kCols;
      }
      panel[c] = _mm512_sub_epi32(Vector{}, _mm512_add_epi32(excess_0, excess_1));
    }
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    Vector sums[kHeight][kCols];
    ptrdiff_t inputs[kHeight];
    const Vector* panel = start_tile(sums, inputs, rows, m);
    const Tap* tap = taps.begin();
    do {
      const std::byte* inp = m.inp + tap->inp;
      VTASIM_UNROLL for (int q = 0; q < 4; ++q, inp = opaque(inp + 4)) {
        VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
          const Vector x = _mm512_set1_epi32(read<int32_t>(inp + inputs[r]));
          VTASIM_UNROLL for (int c = 0; c < kCols; ++c) dot_add(sums[r][c], x, panel[4 * c + q]);
        }
      }
      panel += 4 * kCols;
    } while (++tap != taps.end());
    deliver<1>(sums, listed(rows), columns, m);
  }
};

// One step of a window's taps along a run: each input is loaded once, for all the rows that see it.
// Later taps lag behind, so that no sum waits for its own last addition.
// The middle tap adds to `middle`, which may be `sums`.
template <class Load, int kStride, int kHeight, int kCols>
VTASIM_INLINE void slide(Vector (&sums)[kHeight][kCols], Vector (&middle)[kHeight][kCols],
                         const Vector (&weights)[kWindow][kCols], const std::byte* inp) {
  constexpr int kInputs = (kHeight - 1) * kStride + kWindow, kLag = kCols == 1 ? 3 : 1;
  Vector x[kInputs];
  _Pragma("GCC unroll 48") for (int n = 0; n < kInputs + (kWindow - 1) * kLag; ++n) {
    if (n < kInputs) x[n] = Load::from(inp + n * kMaxSlice);
    VTASIM_UNROLL for (int tap = 0; tap < kWindow; ++tap) {
      const int input = n - tap * kLag, first = input - tap;
      if (first < 0 || first % kStride || first / kStride >= kHeight) continue;
      VTASIM_UNROLL for (int c = 0; c < kCols; ++c)
        dot_add((tap == 1 ? middle : sums)[first / kStride][c], x[input], weights[tap][c]);
    }
  }
}

struct FourInputs {
  VTASIM_INLINE static Vector from(const std::byte* inp) {
    return _mm512_set1_epi32(read<int32_t>(inp));
  }
};

struct SixteenInputs {
  VTASIM_INLINE static Vector from(const std::byte* inp) {
    return _mm512_broadcast_i32x4(load_16(inp));
  }
};

// Where each row of a run starts in the accumulator, for `deliver`.
inline auto adjacent(const Row* rows) {
  return [first = ptrdiff_t{rows->acc}](int r) { return first + r * ptrdiff_t{kMaxSlice}; };
}

// `Wide`'s panel under a sliding window.
template <int kStride>
struct SlidingWide : Wide, Slides {
  static constexpr int rows(int columns) { return columns == 1 ? 16 : 11; }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    // Too few sums would each wait for their last addition, so such a tile keeps two sets.
    constexpr bool kIsSmall = kCols == 1 && kHeight <= 10;
    Vector sums[kHeight][kCols], more[kHeight][kCols];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) more[r][0] = Vector{};
    const Vector* panel = start_tile(sums, m);
    const std::byte* first = m.inp + rows->inp;
    const Tap* tap = taps.begin();
    do {
      _Pragma("GCC unroll 1") for (int q = 0; q < 4; ++q) {
        Vector weights[kWindow][kCols];
        VTASIM_UNROLL for (int t = 0; t < kWindow; ++t)
          VTASIM_UNROLL for (int c = 0; c < kCols; ++c)
            weights[t][c] = panel[4 * (t * kCols + c) + q];
        const std::byte* inp = opaque(first + tap->inp + 4 * q);
        slide<FourInputs, kStride>(sums, kIsSmall ? more : sums, weights, inp);
      }
      panel += 4 * kWindow * kCols;
    } while ((tap += kWindow) != taps.end());
    if constexpr (kIsSmall)
      VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
        sums[r][0] = _mm512_add_epi32(sums[r][0], more[r][0]);
    deliver<1>(sums, adjacent(rows), columns, m);
  }
};

// One column of slices of 16: two lanes per output, added together at the end. `Wide` would load
// an input for every multiplication; here each load feeds two. For each tap and group of eight
// inputs, the panel holds a vector per eight outputs.
struct Single {
  static constexpr size_t kWork = kMaxSlice * kMaxSlice;
  static constexpr int rows(int) { return 8; }
  static constexpr int taps(int) { return kPanelSlices; }

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    auto* panel = reinterpret_cast<Vector*>(m.panel);
    Vector excess[4] = {}, *to = panel + 2;
    for (const Tap& tap : taps) {
      const int8_t* slice = slice_at(m, *columns, tap);
      Vector w[4];
      VTASIM_UNROLL for (int q = 0; q < 4; ++q) w[q] = load_quarter(slice, q, m.block);
      const Vector packed[4] = {
          _mm512_unpacklo_epi64(w[0], w[1]), _mm512_unpacklo_epi64(w[2], w[3]),
          _mm512_unpackhi_epi64(w[0], w[1]), _mm512_unpackhi_epi64(w[2], w[3])};
      VTASIM_UNROLL for (int v = 0; v < 4; ++v) {
        *to++ = packed[v];
        dot_add(excess[v], offsets(), packed[v]);
      }
    }
    VTASIM_UNROLL for (int v = 0; v < 2; ++v)
      panel[v] = _mm512_sub_epi32(Vector{}, _mm512_add_epi32(excess[v], excess[v + 2]));
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    Vector sums[kHeight][2];
    ptrdiff_t inputs[kHeight];
    const Vector* panel = start_tile(sums, inputs, rows, m);
    const Tap* tap = taps.begin();
    do {
      const std::byte* inp = m.inp + tap->inp;
      VTASIM_UNROLL for (int half = 0; half < 2; ++half, inp = opaque(inp + 8), panel += 2) {
        VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
          const Vector x = _mm512_set1_epi64(read<int64_t>(inp + inputs[r]));
          VTASIM_UNROLL for (int v = 0; v < 2; ++v) dot_add(sums[r][v], x, panel[v]);
        }
      }
    } while (++tap != taps.end());
    // Each vector's pairs of lanes hold its outputs 0, 4, 1, 5, 2, 6, 3 and 7.
    const Vector first =
        _mm512_setr_epi32(0, 4, 8, 12, 2, 6, 10, 14, 16, 20, 24, 28, 18, 22, 26, 30);
    const Vector second = _mm512_add_epi32(first, _mm512_set1_epi32(1));
    Vector totals[kHeight][1];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
      totals[r][0] = _mm512_add_epi32(_mm512_permutex2var_epi32(sums[r][0], first, sums[r][1]),
                                      _mm512_permutex2var_epi32(sums[r][0], second, sums[r][1]));
    deliver<1>(totals, listed(rows), columns, m);
  }
};

// Slices of 16 whose weights all lie in the four 4x4 blocks along the diagonal. Overlaid, a slice's
// quarters make one vector, so a step takes one multiplication and not four.
struct Diagonal {
  static constexpr size_t kWork = kMaxSlice * kMaxSlice;
  static constexpr int rows(int) { return 8; }
  static constexpr int taps(int) { return 4 * kPanelSlices; }

  VTASIM_INLINE static bool suits(const int8_t* slice, size_t block) {
    constexpr unsigned kFirstBlock = 0x1111;  // the first four inputs of each of four outputs
    unsigned elsewhere = 0;
    VTASIM_UNROLL for (int q = 0; q < 4; ++q) {
      const Vector w = load_quarter(slice, q, block);
      elsewhere |= _mm512_test_epi32_mask(w, w) & ~(kFirstBlock << q);
    }
    return !elsewhere;
  }

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    auto* panel = reinterpret_cast<Vector*>(m.panel);
    Vector excess = {}, *to = panel + 1;
    for (const Tap& tap : taps) {
      const int8_t* slice = slice_at(m, *columns, tap);
      Vector overlaid = {};
      VTASIM_UNROLL for (int q = 0; q < 4; ++q) overlaid |= load_quarter(slice, q, m.block);
      *to++ = overlaid;
      dot_add(excess, offsets(), overlaid);
    }
    *panel = _mm512_sub_epi32(Vector{}, excess);
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    Vector sums[kHeight][1];
    ptrdiff_t inputs[kHeight];
    const Vector* panel = start_tile(sums, inputs, rows, m);
    const Tap* tap = taps.begin();
    do {
      const std::byte* inp = m.inp + tap->inp;
      VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
        dot_add(sums[r][0], _mm512_broadcast_i32x4(load_16(inp + inputs[r])), *panel);
      ++panel;
    } while (++tap != taps.end());
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) sums[r][0] = quarters_in_order(sums[r][0]);
    deliver<1>(sums, listed(rows), columns, m);
  }
};

// `Diagonal`'s panel under a sliding window.
template <int kStride>
struct SlidingDiagonal : Diagonal, Slides {
  static constexpr int rows(int) { return 16; }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    Vector sums[kHeight][1];
    const Vector* panel = start_tile(sums, m);
    const Tap* tap = taps.begin();
    do {
      const Vector weights[kWindow][1] = {{panel[0]}, {panel[1]}, {panel[2]}};
      slide<SixteenInputs, kStride>(sums, sums, weights, opaque(m.inp + rows->inp + tap->inp));
      panel += kWindow;
    } while ((tap += kWindow) != taps.end());
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) sums[r][0] = quarters_in_order(sums[r][0]);
    deliver<1>(sums, adjacent(rows), columns, m);
  }
};

// Tiles of 8 by 8, one vector as they lie: two lanes per output, added together at the end.
struct Narrow {
  static constexpr int kColumns = 4;
  static constexpr size_t kWork = 8 * 8;
  static constexpr int rows(int) { return 4; }
  static constexpr int taps(int) { return kPanelSlices; }

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    auto* panel = reinterpret_cast<Vector*>(m.panel);
    Vector excess[kCols] = {}, *to = panel + kCols;
    for (const Tap& tap : taps) {
      VTASIM_UNROLL for (int c = 0; c < kCols; ++c) {
        *to = _mm512_loadu_si512(slice_at(m, columns[c], tap));
        dot_add(excess[c], offsets(), *to++);
      }
    }
    VTASIM_UNROLL for (int c = 0; c < kCols; ++c) panel[c] = _mm512_sub_epi32(Vector{}, excess[c]);
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    Vector sums[kHeight][kCols];
    ptrdiff_t inputs[kHeight];
    const Vector* panel = start_tile(sums, inputs, rows, m);
    const Tap* tap = taps.begin();
    do {
      const std::byte* inp = m.inp + tap->inp;
      VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
        const Vector x = _mm512_set1_epi64(read<int64_t>(inp + inputs[r]));
        VTASIM_UNROLL for (int c = 0; c < kCols; ++c) dot_add(sums[r][c], x, panel[c]);
      }
      panel += kCols;
    } while (++tap != taps.end());
    int32_t* acc[kCols];
    VTASIM_UNROLL for (int c = 0; c < kCols; ++c) acc[c] = m.acc + columns[c].acc;
    VTASIM_UNROLL for (int r = 0; r < kHeight; r += 2) {
      const int next = std::min(r + 1, kHeight - 1);
      const ptrdiff_t upper = rows[r].acc, lower = rows[next].acc;
      Vector both[kCols];
      VTASIM_UNROLL for (int c = 0; c < kCols; ++c)
        both[c] = add_neighbours(sums[r][c], sums[next][c]);
      if (lower == upper + 8) {  // neighbours in a batch
        VTASIM_UNROLL for (int c = 0; c < kCols; ++c) add_to(acc[c] + upper, both[c]);
        continue;
      }
      VTASIM_UNROLL for (int c = 0; c < kCols; ++c) {
        add_to(acc[c] + upper, _mm512_castsi512_si256(both[c]));
        if (next != r) add_to(acc[c] + lower, _mm512_extracti64x4_epi64(both[c], 1));
      }
    }
  }
};

// Slices of 16 as they lie: four lanes per output, added together at the end.
struct Direct {
  static constexpr size_t kRows = 2;

  VTASIM_INLINE static Vector fold_32(Vector a, Vector b) {
    return _mm512_add_epi32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
  }

  VTASIM_INLINE static void dot(const Row& row, const Column& column, Span<Tap> taps,
                                const Operands& m, size_t block) {
    Vector sums[4] = {}, excess[4] = {};
    for (const Tap& tap : taps) {
      const int8_t* slice = slice_at(m, column, tap);
      prefetch_later_weights(slice);
      const Vector x = _mm512_broadcast_i32x4(load_16(m.inp + tap.inp + row.inp));
      VTASIM_UNROLL for (int q = 0; q < 4; ++q) {
        const Vector w = load_quarter(slice, q, block);
        dot_add(sums[q], x, w);
        dot_add(excess[q], offsets(), w);
      }
    }
    VTASIM_UNROLL for (int q = 0; q < 4; ++q) sums[q] = _mm512_sub_epi32(sums[q], excess[q]);
    // Within each quarter of a vector, the sum of each of the four; then outputs in their order.
    const Vector first = fold_32(sums[0], sums[1]), last = fold_32(sums[2], sums[3]);
    const Vector totals =
        _mm512_add_epi32(_mm512_unpacklo_epi64(first, last), _mm512_unpackhi_epi64(first, last));
    const Vector tile[1][1] = {{quarters_in_order(totals)}};
    deliver<1>(tile, listed(&row), &column, m);
  }
};

template <template <int> class Sliding, class Otherwise, int kCols>
VTASIM_INLINE void run_sliding(const Product& p, const Column* columns, const Operands& m) {
  if (p.run < Slides::kShortestRun) return run_panel<Otherwise, kCols>(p, columns, m);
  if (p.stride == 1) return run_panel<Sliding<1>, kCols>(p, columns, m);
  run_panel<Sliding<2>, kCols>(p, columns, m);
}

// Loads are the limit unless each input feeds three multiplications or more.
struct DenseChoice {
  static constexpr int kColumns = kWidestPanel;
  // Below this many taps, a `Single` tile's last additions would cost more than its shape saves.
  static constexpr size_t kFewestSingleTaps = 4;

  template <int kCols>
  VTASIM_INLINE static void run(const Product& p, const Column* columns, const Operands& m) {
    if constexpr (kCols > 2) {
      run_panel<Wide, kCols>(p, columns, m);
    } else if (kCols == 2 || p.taps.size < kFewestSingleTaps) {
      run_sliding<SlidingWide, Wide, kCols>(p, columns, m);
    } else {
      run_sliding<SlidingWide, Single, 1>(p, columns, m);
    }
  }
};

struct DiagonalChoice {
  static constexpr int kColumns = 1;

  template <int kCols>
  VTASIM_INLINE static void run(const Product& p, const Column* columns, const Operands& m) {
    run_sliding<SlidingDiagonal, Diagonal, 1>(p, columns, m);
  }
};

struct Shapes {
  static constexpr auto narrow = multiply_by_panels<Always<Narrow>>;
  static constexpr auto dense = multiply_by_panels<DenseChoice>;
  static constexpr auto diagonal = multiply_by_panels<DiagonalChoice>;
  static constexpr auto is_diagonal = Diagonal::suits;
  using Direct = fsim::Direct;
};

VTASIM_TARGET void load_inp(std::byte* to, const int8_t* from, const Rectangle& shape) {
  const __m128i zero = _mm512_castsi512_si128(offsets());  // as inputs are held
  const Rectangle r = shape;
  if (r.values == 16 && r.to_stride == 16) {  // a gather of single elements
    for (size_t y = 0; y < r.rows; ++y)
      store_16(to + 16 * y, load_16(from + y * r.from_stride) ^ zero);
    return;
  }
  for (size_t y = 0; y < r.rows; ++y) {
    std::byte* dst = to + y * r.to_stride;
    const int8_t* src = from + y * r.from_stride;
    size_t x = 0;
    for (; x + 64 <= r.values; x += 64)
      _mm512_storeu_si512(dst + x, _mm512_loadu_si512(src + x) ^ offsets());
    for (; x < r.values; x += 16) store_16(dst + x, load_16(src + x) ^ zero);
    if (y + 1 == r.rows) break;
    for (; x < r.to_stride; x += 16) store_16(dst + x, zero);
  }
}

VTASIM_INLINE __m128i low_bytes(const int32_t* from) {
  return _mm512_cvtepi32_epi8(_mm512_loadu_si512(from));
}

// Five shuffles, where four of the above take eight.
VTASIM_INLINE Vector low_bytes_of_four(const int32_t* from) {
  const Vector every_fourth = _mm512_set1_epi32(0x0C080400);
  constexpr uint64_t kFirstWords = 0x000F000F000F000F;  // of each quarter
  Vector bytes = _mm512_shuffle_epi8(_mm512_loadu_si512(from), every_fourth);
  VTASIM_UNROLL for (int v = 1; v < 4; ++v)
    bytes = _mm512_mask_shuffle_epi8(bytes, kFirstWords << 4 * v, _mm512_loadu_si512(from + 16 * v),
                                     every_fourth);
  return quarters_in_order(bytes);
}

VTASIM_TARGET void store_out(int8_t* to, const int32_t* from, const Rectangle& shape) {
  const Rectangle r = shape;
  if (r.values == 16) {
    for (size_t y = 0; y < r.rows; ++y)
      store_16(to + y * r.to_stride, low_bytes(from + y * r.from_stride));
    return;
  }
  for (size_t y = 0; y < r.rows; ++y) {
    int8_t* dst = to + y * r.to_stride;
    const int32_t* src = from + y * r.from_stride;
    size_t x = 0;
    for (; x + 64 <= r.values; x += 64) _mm512_storeu_si512(dst + x, low_bytes_of_four(src + x));
    for (; x < r.values; x += 16) store_16(dst + x, low_bytes(src + x));
  }
}

bool handles(size_t batch, size_t block) { return block >= 8 && batch * block >= 16; }

}  // namespace

const Kernel* vnni_kernel() {
  static const Kernel kernel{"avx512vnni", 1, 0x80, handles, load_inp, store_out,
                             multiply_products<Shapes>, Lanes<16>::sweep, make_passes<16>,
                             count_extremes<64>, true};
  const bool supported = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                         __builtin_cpu_supports("avx512vnni");
  return supported ? &kernel : nullptr;
}

}  // namespace vtasim::fsim
#else
const vtasim::fsim::Kernel* vtasim::fsim::vnni_kernel() { return nullptr; }
#endif
