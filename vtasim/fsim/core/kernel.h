// The data-path loops of fsim, as one table of functions per instruction set of the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lookahead.h"
#include "vtasim/_native/table.h"

// For a kernel's code, which defines VTASIM_TARGET: the attribute that enables its instructions.
#define VTASIM_INLINE VTASIM_TARGET inline __attribute__((always_inline))
#define VTASIM_UNROLL _Pragma("GCC unroll 16")

namespace vtasim::fsim {

// Weight tiles wider than this are multiplied as a grid of square slices.
constexpr uint32_t kMaxSlice = 16;
// Loops are compiled a second time for elements of this many lanes, where it pays.
constexpr size_t kUsualLanes = 16;
// Room for the repacked weights of the columns being multiplied; it must stay in the L1 cache.
constexpr size_t kPanelBytes = 20 * 1024;
// How many slices of bytes that is, in whole 3x3 kernels for any number of columns up to the most.
constexpr int kPanelSlices = 72;
constexpr size_t kWidestPanel = 4;
// The most taps of a product that waits to be joined, or that a kernel lists anew.
constexpr size_t kMostTaps = 2 * kPanelSlices;
// Room for a copy of a product's inputs in another form.
constexpr size_t kSpareBytes = 64 * 1024;

// A place in the scratchpads. `acc` and `inp` count values, `tile` counts weight tiles, and `byte`
// is where a slice starts within its tile.
struct Offset {
  int32_t acc, inp, tile, byte;
};
using Row = Offset;     // uses acc and inp
using Column = Offset;  // uses acc, tile and byte; `inp` is its place in a Start or a Finish
using Tap = Offset;     // uses inp, tile and byte

// A matrix product: for every row r, column c and tap t, the weight slice at `c + t` times the
// inputs at `r + t` is added to the accumulators at `r + c`. Rows and columns may alias.
// No axis is empty and no offset is negative.
struct Product {
  Span<Row> rows;
  Span<Column> columns;
  Span<Tap> taps;
  // Unless `run` is zero, a window slides along the rows, and neighbours share inputs. Rows then
  // come in runs of that many, with adjacent accumulators and inputs `stride` slices apart. Taps
  // come in groups of kWindow, with adjacent inputs.
  uint32_t run = 0, stride = 0;
};
constexpr int kWindow = 3;

constexpr uint32_t kLongestShift = 31;

// Before a product, its accumulators are raised to their column's floors, or else zeroed.
struct Start {
  const int32_t* floors = nullptr;
};

// After it, they are shifted by their column's shifts, if any, then by `shift`, and then clipped.
struct Finish {
  const int32_t* shifts = nullptr;
  int32_t shift = 0;
  bool clips = false;
  int32_t high = INT32_MAX, low = INT32_MIN;  // `low` wins
};

struct Operands {
  int32_t* acc;
  const std::byte* inp;      // in the kernel's own format
  const int8_t* const* wgt;  // a pointer per tile, each laid out as in DRAM
  size_t block;
  std::byte* panel;  // kPanelBytes, aligned to a cache line
  std::byte* spare;  // kSpareBytes, likewise
  Lookahead* lookahead;
  // Only for a kernel that fuses passes, and a product that adds to each accumulator once.
  const Start* start = nullptr;
  const Finish* finish = nullptr;
};

inline const int8_t* slice_at(const Operands& m, const Column& column, const Tap& tap) {
  return m.wgt[column.tile + tap.tile] + (column.byte + tap.byte);
}

// The ALU's operations under their opcodes, then the GEMM's reset, and a shift by 0 to 31.
#define VTASIM_NAME(op) op,
enum class LaneOp : uint8_t { VTASIM_ALU_OPS(VTASIM_NAME) kZero, kPlainShr };
#undef VTASIM_NAME

// Accumulator indices, or the steps between them.
struct Pair {
  size_t dst, src;
};

// The loop nest of an ALU instruction or a reset, with its micro-ops decoded.
struct Sweep {
  LaneOp op;
  bool use_imm;
  int32_t imm;
  Span<Pair> uops;
  size_t iter_out, iter_in;
  Pair first, factor_out, factor_in;
};

// A sweep that visits `count` elements from `dst` on, once each, and has no operand among them.
// The operand moves by `src_step`. Unless `width` is zero, it moves in rows of that many elements,
// which start `src_row_step` apart.
struct Pass {
  LaneOp op;
  bool use_imm;
  int32_t imm;
  uint32_t dst, count;
  uint32_t src, src_last, src_step, width, src_row_step;
};
constexpr size_t kMaxPasses = 8;

// `rows` runs of `values` values; strides count values too.
struct Rectangle {
  size_t rows, values, to_stride, from_stride;
};

// How many bytes are the highest int8, and how many the lowest.
struct Extremes {
  uint32_t highest, lowest;
};

struct Kernel {
  const char* name;
  // An input is held as `value + inp_offset` in an integer of `inp_bytes` bytes.
  size_t inp_bytes;
  uint8_t inp_offset;

  bool (*handles)(size_t batch, size_t block);
  // Also zeroes the gaps between the rows, which are padding.
  void (*load_inp)(std::byte* to, const int8_t* from, const Rectangle&);
  void (*store_out)(int8_t* to, const int32_t* from, const Rectangle&);
  void (*multiply)(Span<Product>, const Operands&);
  void (*sweep)(int32_t* acc, size_t lanes, const Sweep&);
  // The passes have the same elements, and this `width` or none. Only the first may be a reset.
  void (*make_passes)(int32_t* acc, size_t lanes, Span<Pass>, size_t width);
  // Among the bytes that `store_out` wrote.
  Extremes (*count_extremes)(const int8_t* stored, const Rectangle&);
  // Whether `multiply` heeds a Start and a Finish, for slices of kMaxSlice.
  bool fuses_passes = false;
};

// Each is null where the CPU lacks the instructions.
const Kernel* vnni_kernel();
const Kernel* avx2_kernel();
const Kernel* neon_dot_kernel();
const Kernel* neon_kernel();
const Kernel* portable_kernel();

// The kernels that this CPU runs, fastest first.
inline std::vector<const Kernel*> available_kernels() {
  std::vector<const Kernel*> kernels;
  for (const Kernel* kernel :
       {vnni_kernel(), avx2_kernel(), neon_dot_kernel(), neon_kernel(), portable_kernel()})
    if (kernel) kernels.push_back(kernel);
  return kernels;
}

}  // namespace vtasim::fsim
