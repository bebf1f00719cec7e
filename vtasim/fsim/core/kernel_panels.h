// Register blocking for the vector kernels. A few columns' weights are repacked into a panel, and
// then every row passes over the panel, a register tile of rows at a time.
//
// `Shape` gives kRows and kColumns (the largest register tile), kTaps (the most that a panel
// holds), kWork (the multiplications in a slice), `pack<columns>(...)` and
// `tile<rows, columns>(...)`. Define VTASIM_TARGET first.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernel.h"

namespace vtasim::fsim {
namespace {

template <class T>
inline T read(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Hides a pointer's origin. GCC would otherwise keep a copy of each row's offset for every step
// along the inputs, and spill them all.
template <class T>
inline const T* opaque(const T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <class Shape, int kColumns, int kRows>
VTASIM_TARGET __attribute__((noinline)) void run_equal_tiles(size_t count, const Row* rows,
                                                             const Column* columns, Span<Tap> taps,
                                                             const Operands& m) {
  for (; count; --count, rows += kRows) {
    m.lookahead->advance(kRows * kColumns * Shape::kWork * taps.size);
    Shape::template tile<kRows, kColumns>(rows, columns, taps, m);
  }
}

template <class Shape, int kColumns, int kRows = Shape::kRows>
VTASIM_INLINE void run_tiles(size_t height, size_t count, const Row* rows, const Column* columns,
                             Span<Tap> taps, const Operands& m) {
  if (height == kRows) {
    run_equal_tiles<Shape, kColumns, kRows>(count, rows, columns, taps, m);
  } else if constexpr (kRows > 1) {
    run_tiles<Shape, kColumns, kRows - 1>(height, count, rows, columns, taps, m);
  }
}

// Tiles of nearly equal height: a last one of a row or two would wait on its own additions.
struct Split {
  uint32_t height, tall, rest;  // `tall` tiles of `height + 1` rows, then `rest` of `height`

  Split(uint32_t rows, uint32_t most) {
    const uint32_t tiles = (rows + most - 1) / most;
    height = rows / tiles, tall = rows % tiles, rest = tiles - tall;
  }
};

template <class Shape, int kColumns>
VTASIM_TARGET void run_panel(const Product& p, const Split& split, const Column* columns,
                             const Operands& m) {
  for (size_t done = 0; done < p.taps.size; done += Shape::kTaps) {
    const Span<Tap> taps{p.taps.data + done, std::min<size_t>(Shape::kTaps, p.taps.size - done)};
    Shape::template pack<kColumns>(columns, taps, m);
    const Row* rest = p.rows.data + split.tall * (split.height + 1);
    if (split.tall)
      run_tiles<Shape, kColumns>(split.height + 1, split.tall, p.rows.data, columns, taps, m);
    run_tiles<Shape, kColumns>(split.height, split.rest, rest, columns, taps, m);
  }
}

// Below this many taps, a `Single` tile's last additions would cost more than its shape saves.
constexpr size_t kFewestSingleTaps = 4;

// `Single` takes the columns that do not fill a tile.
template <class Shape, class Single>
VTASIM_TARGET __attribute__((noinline)) void multiply_by_panels(const Product& p,
                                                                const Operands& m) {
  static_assert(Shape::kRows == Single::kRows);
  const Split split(uint32_t(p.rows.size), Shape::kRows);
  size_t done = 0;
  for (; done + Shape::kColumns <= p.columns.size; done += Shape::kColumns)
    run_panel<Shape, Shape::kColumns>(p, split, &p.columns[done], m);
  for (; done < p.columns.size; ++done) {
    if (p.taps.size < kFewestSingleTaps) {
      run_panel<Shape, 1>(p, split, &p.columns[done], m);
    } else {
      run_panel<Single, 1>(p, split, &p.columns[done], m);
    }
  }
}

// Depthwise layers, residuals and the widening of int8 data all multiply by diagonal weights.
// Other weights are nearly always turned away by their first few bytes.
template <class Diagonal>
VTASIM_INLINE bool is_diagonal(const Product& p, const Operands& m, size_t block) {
  for (const Column& column : p.columns)
    for (const Tap& tap : p.taps)
      if (!Diagonal::suits(slice_at(m, column, tap), block)) return false;
  return true;
}

// Weights that are used once come from far out in the cache, and mostly in the order of DRAM.
inline void prefetch_later_weights(const int8_t* slice) {
  constexpr uintptr_t kAhead = 2304;
  VTASIM_UNROLL for (uintptr_t line = 0; line < kMaxSlice * kMaxSlice; line += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(slice) + kAhead + line));
}

// `Direct::dot` multiplies one row by one column from the weights as they lie, for products with
// too few rows to repay the repacking. `kBlock` is the block where it is a constant, or else zero.
template <class Shapes, size_t kBlock>
VTASIM_TARGET __attribute__((noinline)) void multiply_slices(Span<Product> products,
                                                             const Operands& operands) {
  using Direct = typename Shapes::Direct;
  using Diagonal = typename Shapes::Diagonal;
  const Operands m = operands;
  const size_t block = kBlock ? kBlock : m.block;
  for (const Product& p : products) {
    if (p.rows.size <= Direct::kRows) {
      for (const Column& column : p.columns)
        for (const Row& row : p.rows) Direct::dot(row, column, p.taps, m, block);
    } else if (is_diagonal<Diagonal>(p, m, block)) {
      multiply_by_panels<Diagonal, Diagonal>(p, operands);
    } else {
      multiply_by_panels<typename Shapes::Wide, typename Shapes::Single>(p, operands);
    }
  }
}

// `Shapes` names a kernel's shapes: Narrow for a block of 8, and the others for slices of 16.
template <class Shapes>
void multiply_products(Span<Product> products, const Operands& m) {
  using Narrow = typename Shapes::Narrow;
  if (m.block == kMaxSlice) return multiply_slices<Shapes, kMaxSlice>(products, m);
  if (m.block > kMaxSlice) return multiply_slices<Shapes, 0>(products, m);
  for (const Product& p : products) multiply_by_panels<Narrow, Narrow>(p, m);
}

}  // namespace
}  // namespace vtasim::fsim
