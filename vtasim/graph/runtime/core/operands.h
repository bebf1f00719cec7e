// Splitting floats into the operands of a wide product.
#ifndef VTASIM_CONVERTS_OPERANDS_H
#define VTASIM_CONVERTS_OPERANDS_H

#include <float.h>
#include <math.h>

#include "layouts.h"

enum {
  PARTIAL_SUMS = 32,
  FEW_TAPS = 4,  // So many of a window's floats are one load.
  MANY_TAPS = 8,
};
// A depth at which an operand is quieter than this share of its peak counts as that loud.
static const float QUIETEST_SHARE = 1e-4f;

// For a window that lies within the image. Each of its lines is copied as `run` floats, of which
// the next line overwrites those that are too many.
INLINE void unfold_lines(const VtaOperand* how, const float* corner, size_t channels, size_t run,
                         float* restrict row) {
  const size_t area = how->down.size * how->across.size, taps = how->across.taps;
  const size_t lines = how->down.taps, line_step = how->down.dilation * how->across.size;
  for (size_t channel = 0; channel < channels; channel++, corner += area)
    for (size_t line = 0; line < lines; line++, row += taps)
      memcpy(row, corner + line * line_step, run * sizeof(float));
}

// What one position of a convolution sees of one matrix's channels, each with its taps.
INLINE void unfold(const VtaOperand* how, const float* images, size_t matrix, size_t position,
                   float* restrict row) {
  const VtaSlide down = how->down, across = how->across;
  const size_t taps = down.taps * across.taps, channels = how->depth / taps;
  const size_t area = down.size * across.size, line = position / across.positions;
  const size_t top = line % down.positions * down.stride - down.pad;
  const size_t left = position % across.positions * across.stride - across.pad;
  const float* restrict image =
      images + (line / down.positions * how->stack + matrix) * channels * area;
  const size_t bottom = top + (down.taps - 1) * down.dilation;
  const size_t run = across.taps <= FEW_TAPS ? FEW_TAPS : MANY_TAPS;
  const int is_inside = top < down.size && bottom < down.size && left < across.size &&
                        left + across.taps <= across.size;
  if (is_inside && across.dilation == 1 && across.taps > 1 && across.taps <= run &&
      bottom * across.size + left + run <= area) {
    const float* corner = image + top * across.size + left;
    if (run == FEW_TAPS) unfold_lines(how, corner, channels, FEW_TAPS, row);
    else unfold_lines(how, corner, channels, MANY_TAPS, row);
    return;
  }
  for (size_t i = 0; i < down.taps; i++)
    for (size_t j = 0; j < across.taps; j++, row++) {
      const size_t y = top + i * down.dilation, x = left + j * across.dilation;
      if (y < down.size && x < across.size)  // One before the image has wrapped.
        for (size_t at = 0; at < channels; at++)
          row[at * taps] = image[at * area + y * across.size + x];
      else
        for (size_t at = 0; at < channels; at++) row[at * taps] = 0;
    }
}

// Each product is exact in a double, so the order of the sum hardly matters.
INLINE double dot(const float* a, const float* b, size_t count) {
  double sums[PARTIAL_SUMS] = {0}, sum = 0;
  const size_t whole = count - count % PARTIAL_SUMS;
  for (size_t first = 0; first < whole; first += PARTIAL_SUMS)
    for (size_t at = 0; at < PARTIAL_SUMS; at++) sums[at] += (double)a[first + at] * b[first + at];
  for (size_t at = whole; at < count; at++) sum += (double)a[at] * b[at];
  for (size_t at = 0; at < 16; at++) sums[at] += sums[at + 16];
  for (size_t at = 0; at < 8; at++) sums[at] += sums[at + 8];
  for (size_t at = 0; at < 4; at++) sums[at] += sums[at + 4];
  return sum + (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

// The bits of a row's lowest and highest values, with zero among them.
typedef struct {
  uint32_t low;
  int32_t high;
} Ends;

INLINE Ends widened(Ends ends, float x) {
  const uint32_t bits = bits_of(x);
  ends.low = bits > ends.low ? bits : ends.low;
  ends.high = (int32_t)bits > ends.high ? (int32_t)bits : ends.high;
  return ends;
}

// What is done to a row before it is rounded.
typedef enum { AS_IT_IS, CLIP, BALANCE, DIVIDE, MULTIPLY } Preparation;

INLINE Ends prepare(const VtaOperand* how, Preparation preparation, const float* restrict x,
                    const float* restrict factors, const float* restrict centres, float is_centred,
                    float* restrict row) {
  const size_t depth = how->depth;
  const float low = how->low, high = how->high;
  Ends ends = {SIGN_BIT, 0};
  switch (preparation) {
    case AS_IT_IS:
      for (size_t at = 0; at < depth; at++) ends = widened(ends, row[at] = x[at]);
      break;
    case CLIP:  // A NaN stays.
      for (size_t at = 0; at < depth; at++) {
        const float raised = x[at] < low ? low : x[at];
        ends = widened(ends, row[at] = raised > high ? high : raised);
      }
      break;
    case BALANCE:
      for (size_t at = 0; at < depth; at++)
        ends = widened(ends, row[at] = (x[at] - centres[at] * is_centred) / factors[at]);
      break;
    case DIVIDE:
      for (size_t at = 0; at < depth; at++) ends = widened(ends, row[at] = x[at] / factors[at]);
      break;
    case MULTIPLY:
      for (size_t at = 0; at < depth; at++) ends = widened(ends, row[at] = x[at] * factors[at]);
      break;
  }
  return ends;
}

// A row's integers are `round(x / divisor) + zero`, up to `most`. Each is worth `scale`.
typedef struct {
  float divisor, scale;
  int32_t zero, most;
} Grid;

// Over all the integers. Those of 16 bits must be 256 times one int8, plus another.
INLINE Grid spread_grid(float low, float high, int is_16_bit) {
  const int32_t unit = is_16_bit ? 256 : 1, least = INT8_MIN * unit, most = INT8_MAX * unit;
  const double span = (double)high - low, step = span / (most - least);
  const float divisor = (float)(step > FLT_MIN ? step : FLT_MIN);
  const Grid grid = {divisor, span > 0 ? divisor : 0, least - nearest(low / divisor), most};
  return grid;
}

// The model's own steps, moved as little as brings them within int8.
INLINE Grid own_grid(float low, float high, float step) {
  const float divisor = step == 0 ? 1 : step;
  const int32_t a = nearest(low / divisor), b = nearest(high / divisor);
  const int32_t lowest = a < b ? a : b, highest = a < b ? b : a;
  const int32_t zero = (highest > INT8_MAX ? INT8_MAX - highest : 0) +
                       (lowest < INT8_MIN ? INT8_MIN - lowest : 0);
  const Grid grid = {divisor, step, zero, INT32_MAX};
  return grid;
}

// Gives the sum of the integers, which for one part of a depth fits 32 bits.
INLINE int32_t round_run(const float* restrict x, size_t count, Grid grid, int is_16_bit,
                         int8_t* restrict high, int8_t* restrict low) {
  uint32_t total = 0;
  for (size_t at = 0; at < count; at++) {
    int32_t integer = nearest(x[at] / grid.divisor) + grid.zero;
    integer = integer < grid.most ? integer : grid.most;
    total += (uint32_t)integer;
    low[at] = (int8_t)integer;
    if (is_16_bit) high[at] = (int8_t)((uint32_t)(integer + 128) >> 8);
  }
  return (int32_t)total;
}

// Gives the sum of the row's integers.
INLINE double put_pieces(const VtaOperand* how, const Steps* steps, size_t matrix, size_t row,
                         const float* x, Grid grid, int8_t* packed, int8_t* spare) {
  const int is_16_bit = how->layout.rows > how->rows;
  double total = 0;
  for (size_t first = 0; matrix < how->layout.stack; matrix += how->stack) {
    const size_t count = least_of(how->layout.channels, how->depth - first);
    int8_t* place = packed + row_start(steps, matrix, is_16_bit ? how->rows + row : row);
    int8_t* low = row_to_fill(steps, place, spare);
    if (is_16_bit) {
      int8_t* high_place = packed + row_start(steps, matrix, row);
      int8_t* high = row_to_fill(steps, high_place, spare + steps->blocks * steps->lanes);
      total += round_run(x + first, count, grid, 1, high, low);
      put_row(steps, high_place, high, count);
    } else {
      total += round_run(x + first, count, grid, 0, NULL, low);
    }
    put_row(steps, place, low, count);
    first += count;
  }
  return total;
}

INLINE int split_matrix(const VtaOperand* how, const VtaMatrices* source, size_t matrix,
                        Preparation preparation, const float* factors, int8_t* packed,
                        double* facts, void* work) {
  const Steps steps = steps_of(&how->layout);
  const size_t depth = how->depth, fact_step = how->stack * how->rows;
  float* gathered = taken(&work, (depth + MANY_TAPS) * sizeof(float));
  float* prepared = taken(&work, depth * sizeof(float));
  int8_t* spare = taken(&work, 2 * padded_channels(&how->layout));
  const float* centres = how->centres ? how->centres + matrix * depth : NULL;
  const float* towards = how->towards ? how->towards + matrix * depth : NULL;
  const double centres_way = towards ? dot(centres, towards, depth) : 0;

  facts += matrix * how->rows;
  for (size_t row = 0; row < how->rows; row++, facts++) {
    const float* x = gathered;
    if (how->down.taps) unfold(how, source->values, matrix, row, gathered);
    else x = host_row(source, matrix, row, depth, gathered);
    const float is_centred = !towards || 2 * dot(x, towards, depth) >= centres_way;
    const Ends ends = prepare(how, preparation, x, factors, centres, is_centred, prepared);
    if (ends.low - SIGN_BIT >= INFINITY_BITS || (uint32_t)ends.high >= INFINITY_BITS) return 0;
    const float low = float_of(ends.low), high = float_of((uint32_t)ends.high);
    const Grid grid = how->is_on_grid ? own_grid(low, high, how->step)
                                      : spread_grid(low, high, how->layout.rows > how->rows);
    const double total = put_pieces(how, &steps, matrix, row, prepared, grid, packed, spare);
    facts[VTA_ZERO * fact_step] = grid.zero;
    facts[VTA_TOTAL * fact_step] = total - (double)depth * grid.zero;
    facts[VTA_SCALE * fact_step] = grid.scale;
    facts[VTA_IS_CENTRED * fact_step] = is_centred;
  }
  return 1;
}

// Each depth's peak, as a share of the matrix's.
INLINE int find_shares(const VtaOperand* how, const VtaMatrices* source, size_t matrix,
                       float* restrict shares, void* work) {
  const size_t depth = how->depth;
  float* spare = taken(&work, depth * sizeof(float));
  uint32_t* restrict peaks = taken(&work, depth * sizeof(uint32_t));
  uint32_t peak = bits_of(FLT_MIN);
  memset(peaks, 0, depth * sizeof(uint32_t));
  if (source->depth_step != 1 && source->row_step == 1) {
    for (size_t at = 0; at < depth; at++) {
      const float* x = source->values + (ptrdiff_t)matrix * source->stack_step +
                       (ptrdiff_t)at * source->depth_step;
      for (size_t row = 0; row < how->rows; row++) peaks[at] = larger_size(peaks[at], x[row]);
    }
  } else {
    for (size_t row = 0; row < how->rows; row++) {
      const float* restrict x = host_row(source, matrix, row, depth, spare);
      for (size_t at = 0; at < depth; at++) peaks[at] = larger_size(peaks[at], x[at]);
    }
  }
  for (size_t at = 0; at < depth; at++) peak = peaks[at] > peak ? peaks[at] : peak;
  for (size_t at = 0; at < depth; at++)
    shares[at] = at_least(float_of(peaks[at]) / float_of(peak), QUIETEST_SHARE);
  return peak < INFINITY_BITS;
}

INLINE size_t split_work(const VtaOperand* how) {
  const size_t floats = 4 * how->depth + MANY_TAPS;
  return 5 * CACHE_LINE + floats * sizeof(float) + 2 * padded_channels(&how->layout);
}

INLINE int split(size_t count, const VtaOperand* how, const VtaMatrices* sources,
                 int8_t* const* packed, double* const* facts, void* work) {
  const size_t depth = how->depth;
  const int is_shared = count == 2 && !how->is_on_grid;
  float* shares[2];
  for (size_t side = 0; side < count; side++) {
    const Steps steps = steps_of(&how[side].layout);
    fill_spare_rows(&how[side].layout, &steps, packed[side], 0);
    shares[side] = taken(&work, depth * sizeof(float));
  }
  for (size_t matrix = 0; matrix < how->stack; matrix++) {
    const float* factors = how->divisors ? how->divisors + matrix * depth : shares[0];
    if (is_shared) {
      for (size_t side = 0; side < count; side++)
        if (!find_shares(how + side, sources + side, matrix, shares[side], work)) return 0;
      for (size_t at = 0; at < depth; at++) shares[0][at] = sqrtf(shares[0][at] / shares[1][at]);
    }
    for (size_t side = 0; side < count; side++) {
      const Preparation own = how->is_on_grid ? CLIP : how->divisors ? BALANCE : AS_IT_IS;
      const Preparation preparation = !is_shared ? own : side ? MULTIPLY : DIVIDE;
      if (!split_matrix(how + side, sources + side, matrix, preparation, factors, packed[side],
                        facts[side], work))
        return 0;
    }
  }
  return 1;
}

#endif
