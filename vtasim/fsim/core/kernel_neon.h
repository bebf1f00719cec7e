// The products of both NEON kernels. Inputs are held as they come, and a lane of sums is an output.
//
// `Dots` is how a kernel multiplies. `Dots::arrange` takes a vector of four weights for each of
// four outputs to the order in which `Dots::add_group<g>` multiplies them by inputs `4 * g` onwards.
// `Dots::add_all` multiplies two vectors, and adds each product to one of the lanes.
// Define VTASIM_TARGET first.
#pragma once

#include <arm_neon.h>

#include "kernel_panels.h"

namespace vtasim::fsim {
namespace {

using Bytes = int8x16_t;
using Words = int32x4_t;

// A vector has the sums of this many outputs, and a word has this many inputs or weights.
constexpr int kGroup = 4;

VTASIM_INLINE Bytes load_bytes(const void* from) {
  return vld1q_s8(static_cast<const int8_t*>(from));
}

VTASIM_INLINE Words load_words(const void* from) { return vreinterpretq_s32_s8(load_bytes(from)); }

// The weights of four outputs of a slice, as a vector for each group of inputs.
template <int kSlice>
VTASIM_INLINE void load_groups(Words (&groups)[kSlice / kGroup], const int8_t* from, size_t block) {
  if constexpr (kSlice == 8) {
    const Words first = load_words(from), last = load_words(from + sizeof(Words));
    groups[0] = vuzp1q_s32(first, last), groups[1] = vuzp2q_s32(first, last);
  } else {
    Words w[kGroup];
    VTASIM_UNROLL for (int o = 0; o < kGroup; ++o) w[o] = load_words(from + o * block);
    const Words even01 = vuzp1q_s32(w[0], w[1]), odd01 = vuzp2q_s32(w[0], w[1]);
    const Words even23 = vuzp1q_s32(w[2], w[3]), odd23 = vuzp2q_s32(w[2], w[3]);
    groups[0] = vuzp1q_s32(even01, even23), groups[1] = vuzp1q_s32(odd01, odd23);
    groups[2] = vuzp2q_s32(even01, even23), groups[3] = vuzp2q_s32(odd01, odd23);
  }
}

// For each tap and group of inputs, the panel holds a vector per four outputs.
template <class Dots, int kSlice>
struct Packed {
  static constexpr int kVectors = kSlice / kGroup;  // of sums in a row, and also groups of inputs
  static constexpr int kColumns = kMaxSlice / kSlice, kTaps = kPanelSlices * kColumns;
  static constexpr int rows(int) { return Dots::kRows; }
  static constexpr int taps(int) { return kTaps; }
  static constexpr size_t kWork = kSlice * kSlice;
  static_assert(kTaps * kColumns * kWork <= kPanelBytes);

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    constexpr int kWidth = kCols * kVectors;
    auto* to = reinterpret_cast<Bytes*>(m.panel);
    for (const Tap& tap : taps) {
      VTASIM_UNROLL for (int c = 0; c < kCols; ++c) {
        const int8_t* slice = slice_at(m, columns[c], tap);
        VTASIM_UNROLL for (int v = 0; v < kVectors; ++v) {
          Words groups[kVectors];
          load_groups<kSlice>(groups, slice + v * kGroup * m.block, m.block);
          VTASIM_UNROLL for (int g = 0; g < kVectors; ++g)
            to[g * kWidth + c * kVectors + v] = Dots::arrange(vreinterpretq_s8_s32(groups[g]));
        }
      }
      to += kVectors * kWidth;
    }
  }

  template <int kFirst, int kHeight, int kWidth>
  VTASIM_INLINE static void add_groups(Words (&sums)[kHeight][kWidth], const Bytes (&x)[kHeight],
                                       const Bytes* panel) {
    Bytes w[kWidth];
    VTASIM_UNROLL for (int v = 0; v < kWidth; ++v) w[v] = panel[kFirst * kWidth + v];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
      Dots::template add_group<kFirst>(sums[r], w, x[r]);
    if constexpr (kFirst + 1 < kVectors) add_groups<kFirst + 1>(sums, x, panel);
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    constexpr int kWidth = kCols * kVectors;
    const auto* panel = reinterpret_cast<const Bytes*>(m.panel);
    Words sums[kHeight][kWidth];
    const int8_t* inputs[kHeight];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
      inputs[r] = reinterpret_cast<const int8_t*>(m.inp) + rows[r].inp;
      VTASIM_UNROLL for (int v = 0; v < kWidth; ++v) sums[r][v] = Words{};
    }
    const Tap* tap = taps.begin();
    do {
      Bytes x[kHeight];
      VTASIM_UNROLL for (int r = 0; r < kHeight; ++r) {
        const int8_t* from = inputs[r] + tap->inp;
        x[r] = kSlice == 8 ? vcombine_s8(vld1_s8(from), int8x8_t{}) : load_bytes(from);
      }
      add_groups<0>(sums, x, panel);
      panel += kVectors * kWidth;
    } while (++tap != taps.end());
    deliver<kVectors>(sums, listed(rows), columns, m);
  }
};

// Slices of 16 whose weights all lie in the four 4x4 blocks along the diagonal. For each tap, the
// panel holds those blocks.
template <class Dots>
struct Diagonal {
  static constexpr int kBlocks = kMaxSlice / kGroup;
  static constexpr int kColumns = 1, kTaps = 256;
  static constexpr int rows(int) { return Dots::kRows; }
  static constexpr int taps(int) { return kTaps; }
  static constexpr size_t kWork = kMaxSlice * kMaxSlice;
  static_assert(kTaps * kBlocks * sizeof(Bytes) <= kPanelBytes);

  VTASIM_INLINE static bool suits(const int8_t* slice, size_t block) {
    Words elsewhere = {};
    VTASIM_UNROLL for (int b = 0; b < kBlocks; ++b) {
      Words overlaid = {}, own_group = {};
      VTASIM_UNROLL for (int o = 0; o < kGroup; ++o)
        overlaid |= load_words(slice + (b * kGroup + o) * block);
      own_group[b] = -1;
      elsewhere |= overlaid & ~own_group;
    }
    return !vmaxvq_u32(vreinterpretq_u32_s32(elsewhere));
  }

  template <int kCols>
  VTASIM_TARGET static void pack(const Column* columns, Span<Tap> taps, const Operands m) {
    auto* to = reinterpret_cast<Bytes*>(m.panel);
    for (const Tap& tap : taps) {
      const int8_t* slice = slice_at(m, *columns, tap);
      VTASIM_UNROLL for (int b = 0; b < kBlocks; ++b) {
        Words groups[kBlocks];
        load_groups<kMaxSlice>(groups, slice + b * kGroup * m.block, m.block);
        *to++ = Dots::arrange(vreinterpretq_s8_s32(groups[b]));
      }
    }
  }

  template <int kFirst = 0>
  VTASIM_INLINE static void add_blocks(Words (&sums)[kBlocks][1], Bytes x, const Bytes* panel) {
    Dots::template add_group<kFirst>(sums[kFirst], {panel[kFirst]}, x);
    if constexpr (kFirst + 1 < kBlocks) add_blocks<kFirst + 1>(sums, x, panel);
  }

  template <int kHeight, int kCols>
  VTASIM_INLINE static void tile(const Row* rows, const Column* columns, Span<Tap> taps,
                                 const Operands& m) {
    const auto* panel = reinterpret_cast<const Bytes*>(m.panel);
    Words sums[kHeight][kBlocks][1];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
      VTASIM_UNROLL for (int b = 0; b < kBlocks; ++b) sums[r][b][0] = Words{};
    const Tap* tap = taps.begin();
    do {
      VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
        add_blocks(sums[r], load_bytes(m.inp + rows[r].inp + tap->inp), panel);
      panel += kBlocks;
    } while (++tap != taps.end());
    Words totals[kHeight][kBlocks];
    VTASIM_UNROLL for (int r = 0; r < kHeight; ++r)
      VTASIM_UNROLL for (int b = 0; b < kBlocks; ++b) totals[r][b] = sums[r][b][0];
    deliver<kBlocks>(totals, listed(rows), columns, m);
  }
};

// Slices of 16 as they lie: a vector per output, whose lanes are added together at the end.
template <class Dots>
struct Direct {
  static constexpr size_t kRows = 2;

  VTASIM_INLINE static void dot(const Row& row, const Column& column, Span<Tap> taps,
                                const Operands& m, size_t block) {
    Words sums[kMaxSlice];
    VTASIM_UNROLL for (Words& sum : sums) sum = Words{};
    const Tap* tap = taps.begin();
    do {
      const int8_t* slice = slice_at(m, column, *tap);
      const Bytes x = load_bytes(m.inp + row.inp + tap->inp);
      VTASIM_UNROLL for (size_t o = 0; o < kMaxSlice; ++o)
        Dots::add_all(sums[o], load_bytes(slice + o * block), x);
    } while (++tap != taps.end());
    Words tile[1][kMaxSlice / kGroup];
    VTASIM_UNROLL for (size_t o = 0; o < kMaxSlice; o += kGroup)
      tile[0][o / kGroup] =
          vpaddq_s32(vpaddq_s32(sums[o], sums[o + 1]), vpaddq_s32(sums[o + 2], sums[o + 3]));
    deliver<kMaxSlice / kGroup>(tile, listed(&row), &column, m);
  }
};

template <class Dots>
struct Shapes {
  static constexpr auto narrow = multiply_by_panels<Always<Packed<Dots, 8>>>;
  static constexpr auto dense = multiply_by_panels<Always<Packed<Dots, kMaxSlice>>>;
  static constexpr auto diagonal = multiply_by_panels<Always<Diagonal<Dots>>>;
  static constexpr auto is_diagonal = Diagonal<Dots>::suits;
  using Direct = fsim::Direct<Dots>;
};

}  // namespace
}  // namespace vtasim::fsim
