// Plain loops, written so that a compiler can vectorise them without reordering any floats.
#include "converts.h"

#include <float.h>
#include <math.h>
#include <string.h>

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))  // Into each build, at the end.
#define UNROLLED _Pragma("GCC unroll 4")
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#else
#define INLINE static inline
#define UNROLLED
#define PREFETCH(address) (void)(address)
#endif

enum {
  CACHE_LINE = 64,
  WORD = 4,        // The channels that move together between planes and lanes.
  RUN = 256,       // The pixels that move at a time.
  TILE_ROWS = 16,  // The rows of a result that are turned into planes together.
  PARTIAL_SUMS = 32,
  FEW_TAPS = 4,  // So many of a window's floats are one load.
  MANY_TAPS = 8,
};
static const uint32_t SIGN_BIT = 0x80000000u, INFINITY_BITS = 0x7f800000u;
// Adding this leaves a small float's nearest whole number in the low bits, with ties to even.
static const float ROUNDER = 12582912.0f;
// A depth at which an operand is quieter than this share of its peak counts as that loud.
static const float QUIETEST_SHARE = 1e-4f;

// ---- Numbers ----

INLINE size_t least_of(size_t a, size_t b) { return a < b ? a : b; }
INLINE size_t most_of(size_t a, size_t b) { return a > b ? a : b; }
INLINE size_t blocks_of(size_t size, size_t block) { return (size + block - 1) / block; }
INLINE size_t rounded_up(size_t size, size_t block) { return blocks_of(size, block) * block; }

INLINE uint32_t bits_of(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

INLINE float float_of(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// As integers, sizes keep their order, with NaN above infinity, and their maximum vectorises.
INLINE uint32_t larger_size(uint32_t peak, float x) {
  const uint32_t size = bits_of(x) & ~SIGN_BIT;
  return size > peak ? size : peak;
}

INLINE int32_t nearest(float x) { return (int32_t)(bits_of(x + ROUNDER) - bits_of(ROUNDER)); }
INLINE float at_least(float x, float low) { return x > low ? x : low; }
INLINE float clipped(float x, float low, float high) {
  x = at_least(x, low);
  return x < high ? x : high;
}

// ---- Work space and layouts ----

// The next piece of the work space. Each may waste a cache line.
INLINE void* taken(void** work, size_t bytes) {
  char* start = (char*)*work + (0 - (uintptr_t)*work) % CACHE_LINE;
  *work = start + bytes;
  return start;
}

INLINE void prefetch(const void* start, size_t bytes) {
  for (size_t at = 0; at < bytes; at += CACHE_LINE) PREFETCH((const char*)start + at);
}

INLINE size_t padded_channels(const VtaLayout* layout) {
  return rounded_up(layout->channels, layout->lanes);
}

// A layout's distances, worked out once since dividing is slow.
typedef struct {
  size_t lanes, block_rows, blocks, pixel, block, row_block, matrix;
} Steps;

INLINE Steps steps_of(const VtaLayout* layout) {
  Steps steps;
  steps.lanes = layout->lanes;
  steps.block_rows = layout->block_rows;
  steps.blocks = blocks_of(layout->channels, layout->lanes);
  steps.pixel = layout->block_rows * layout->lanes;
  steps.block = steps.pixel * layout->area;
  steps.row_block = steps.block * steps.blocks;
  steps.matrix = steps.row_block * blocks_of(layout->rows, layout->block_rows);
  return steps;
}

size_t vta_packed_bytes(const VtaLayout* layout) { return layout->stack * steps_of(layout).matrix; }

INLINE size_t row_start(const Steps* steps, size_t matrix, size_t row) {
  const size_t start = matrix * steps->matrix;
  if (steps->block_rows == 1) return start + row * steps->row_block;
  const size_t block = row / steps->block_rows, within = row % steps->block_rows;
  return start + block * steps->row_block + within * steps->lanes;
}

INLINE void copy_each(int8_t* to, size_t to_step, const int8_t* from, size_t from_step,
                      size_t count, size_t bytes) {
  UNROLLED
  for (size_t at = 0; at < count; at++) memcpy(to + at * to_step, from + at * from_step, bytes);
}

// A copy whose size is known is one instruction.
INLINE void copy_blocks(int8_t* to, size_t to_step, const int8_t* from, size_t from_step,
                        size_t count, size_t bytes) {
  if (bytes == 16) copy_each(to, to_step, from, from_step, count, 16);
  else if (bytes == 32) copy_each(to, to_step, from, from_step, count, 32);
  else if (bytes == WORD) copy_each(to, to_step, from, from_step, count, WORD);
  else copy_each(to, to_step, from, from_step, count, bytes);
}

INLINE void fill_spare_rows(const VtaLayout* layout, const Steps* steps, int8_t* packed, int fill) {
  if (layout->rows % layout->block_rows)
    for (size_t end = 1; end <= layout->stack; end++)
      memset(packed + end * steps->matrix - steps->row_block, fill, steps->row_block);
}

// Where to make a row of a matrix: in its `place`, if it lies there in one piece.
INLINE int8_t* row_to_fill(const Steps* steps, int8_t* place, int8_t* spare) {
  return steps->block_rows == 1 ? place : spare;
}

INLINE void put_row(const Steps* steps, int8_t* place, int8_t* row, size_t length) {
  const size_t padding = steps->blocks * steps->lanes - length;
  if (padding) memset(row + length, 0, padding);
  if (row != place)
    copy_blocks(place, steps->block, row, steps->lanes, steps->blocks, steps->lanes);
}

INLINE const int8_t* packed_row(const Steps* steps, const int8_t* place, int8_t* spare) {
  if (steps->block_rows == 1) return place;
  copy_blocks(spare, steps->lanes, place, steps->block, steps->blocks, steps->lanes);
  return spare;
}

INLINE const float* host_row(const VtaMatrices* source, size_t matrix, size_t row, size_t depth,
                             float* restrict spare) {
  const ptrdiff_t step = source->depth_step;
  const float* restrict first =
      source->values + (ptrdiff_t)matrix * source->stack_step + (ptrdiff_t)row * source->row_step;
  if (step == 1) return first;
  for (size_t at = 0; at < depth; at++) spare[at] = first[(ptrdiff_t)at * step];
  return spare;
}

// The first `bytes` of four planes become neighbouring bytes of each pixel, from the first on.
INLINE void weave(const int8_t* const planes[WORD], size_t count, int8_t* pixels, size_t step,
                  size_t bytes) {
  int8_t words[RUN * WORD];
  for (size_t first = 0; first < count; first += RUN) {
    const size_t run = least_of(RUN, count - first);
    const int8_t *a = planes[0] + first, *b = planes[1] + first;
    const int8_t *c = planes[2] + first, *d = planes[3] + first;
    for (size_t at = 0; at < run; at++) {
      words[WORD * at] = a[at];
      words[WORD * at + 1] = b[at];
      words[WORD * at + 2] = c[at];
      words[WORD * at + 3] = d[at];
    }
    copy_blocks(pixels + first * step, step, words, WORD, run, bytes);
  }
}

INLINE void unweave(const int8_t* pixels, size_t step, size_t bytes, size_t count,
                    int8_t* restrict a, int8_t* restrict b, int8_t* restrict c,
                    int8_t* restrict d) {
  int8_t words[RUN * WORD] = {0};
  for (size_t first = 0; first < count; first += RUN) {
    const size_t run = least_of(RUN, count - first);
    copy_blocks(words, WORD, pixels + first * step, step, run, bytes);
    for (size_t at = 0; at < run; at++) {
      a[first + at] = words[WORD * at];
      b[first + at] = words[WORD * at + 1];
      c[first + at] = words[WORD * at + 2];
      d[first + at] = words[WORD * at + 3];
    }
  }
}

// ---- Scales that calibration has fixed ----

INLINE void count_ends(const int8_t* values, size_t count, VtaTally* tally) {
  for (size_t first = 0; first < count; first += UINT16_MAX) {
    const size_t end = least_of(first + UINT16_MAX, count);
    uint16_t highest = 0, lowest = 0;
    for (size_t at = first; at < end; at++) {
      highest += values[at] == INT8_MAX;
      lowest += values[at] == INT8_MIN;
    }
    tally->highest += highest;
    tally->lowest += lowest;
  }
}

// `gain_step` is 1 for a gain for each value, and 0 for one for all.
INLINE void quantise_run(const VtaQuantise* how, const float* restrict x, size_t count,
                         const float* restrict gains, size_t gain_step, int8_t* restrict result,
                         VtaTally* tally) {
  const int32_t zero = how->zero;
  const float low = (float)INT8_MIN - (float)zero, high = (float)INT8_MAX - (float)zero;
  const float limit = how->limit;
  uint32_t peak = 0, beyond = 0;
  for (size_t at = 0; at < count; at++) {
    peak = larger_size(peak, x[at]);
    result[at] = (int8_t)(nearest(clipped(x[at] * gains[at * gain_step], low, high)) + zero);
  }
  count_ends(result, count, tally);
  tally->has_non_finite |= peak >= INFINITY_BITS;
  if (float_of(peak) <= limit) return;
  for (size_t at = 0; at < count; at++) beyond += fabsf(x[at]) > limit;
  tally->beyond += beyond;
}

INLINE void quantise_matrices(const VtaQuantise* how, const Steps* steps, const VtaMatrices* source,
                              int8_t* packed, void* work, VtaTally* tally) {
  const VtaLayout* layout = &how->layout;
  float* floats = taken(&work, layout->channels * sizeof(float));
  int8_t* spare = taken(&work, padded_channels(layout));
  for (size_t matrix = 0; matrix < layout->stack; matrix++)
    for (size_t row = 0; row < layout->rows; row++) {
      const float* x = host_row(source, matrix, row, layout->channels, floats);
      int8_t* place = packed + row_start(steps, matrix, row);
      int8_t* integers = row_to_fill(steps, place, spare);
      quantise_run(how, x, layout->channels, how->gains, 1, integers, tally);
      put_row(steps, place, integers, layout->channels);
    }
}

INLINE void quantise_image(const VtaQuantise* how, const Steps* steps, const float* x,
                           int8_t* packed, void* work, VtaTally* tally) {
  const size_t area = how->layout.area, bytes = least_of(WORD, steps->lanes);
  int8_t* room = taken(&work, WORD * area);
  const int8_t* const planes[WORD] = {room, room + area, room + 2 * area, room + 3 * area};
  for (size_t first = 0; first < steps->blocks * steps->lanes; first += bytes) {
    for (size_t at = 0, channel = first; at < WORD; at++, channel++)
      if (at < bytes && channel < how->layout.channels)
        quantise_run(how, x + channel * area, area, how->gains + channel, 0, room + at * area,
                     tally);
      else
        memset(room + at * area, 0, area);
    int8_t* place = packed + first / steps->lanes * steps->block + first % steps->lanes;
    weave(planes, area, place, steps->pixel, bytes);
  }
}

// The bytes of a line of the image, once the rows that go together are interleaved.
INLINE size_t folded_line_bytes(const VtaQuantise* how) {
  const size_t pixel = how->down.pixels * how->channels;
  const size_t read = (how->across.size - 1) * how->across.stride * pixel;
  const size_t written = (how->across.lead + how->width) * pixel + WORD;
  return most_of(read + padded_channels(&how->layout), written);
}

// In such a line, a position's lanes are one run of bytes. Lanes past its last channel get the next
// pixel's values, and their weights are zero. The padding is the zero point.
INLINE void fold_image(const VtaQuantise* how, const Steps* steps, const float* x, int8_t* packed,
                       void* work, VtaTally* tally) {
  const size_t width = how->width, area = how->height * width, channels = how->channels;
  const size_t pixel = how->down.pixels * channels, line_bytes = folded_line_bytes(how);
  int8_t* image = taken(&work, channels * area);
  int8_t* padding = memset(taken(&work, width), how->zero, width);
  int8_t* line = memset(taken(&work, line_bytes), how->zero, line_bytes);

  // The floats are quantised as they are needed, so that fetching them overlaps the weaving.
  for (size_t position = 0, done = 0; position < how->down.size; position++) {
    const size_t rows = position * how->down.stride + how->down.pixels;
    const size_t needed = position + 1 < how->down.size ? rows * width : area;
    const size_t count = least_of(rounded_up(needed, RUN), area) - done;
    for (size_t at = 0, first = done; count && at < channels; at++, first += area)
      quantise_run(how, x + first, count, how->gains + at, 0, image + first, tally);
    done += count;
    int8_t* place = packed + position * how->across.size * steps->pixel;
    for (size_t at = 0; at < channels; at++)
      prefetch(x + at * area + done, least_of(count, area - done) * sizeof(float));

    // The last word may spill padding into the next pixel, so it goes first.
    for (size_t word = blocks_of(pixel, WORD); word--;) {
      const int8_t* planes[WORD];
      for (size_t at = 0, byte = word * WORD; at < WORD; at++, byte++) {
        const size_t row = position * how->down.stride + byte / channels - how->down.lead;
        const int is_inside = byte < pixel && row < how->height;  // A row above it has wrapped.
        planes[at] = is_inside ? image + byte % channels * area + row * width : padding;
      }
      weave(planes, width, line + how->across.lead * pixel + word * WORD, pixel, WORD);
    }
    for (size_t block = 0; block < steps->blocks; block++)
      copy_blocks(place + block * steps->block, steps->pixel, line + block * steps->lanes,
                  how->across.stride * pixel, how->across.size, steps->lanes);
  }
}

size_t vta_quantise_work(const VtaQuantise* how) {
  const VtaLayout* layout = &how->layout;
  const size_t plain = WORD * layout->area + (sizeof(float) + 1) * padded_channels(layout);
  const size_t image = (how->channels * how->height + 1) * how->width;
  return 3 * CACHE_LINE + (how->channels ? image + folded_line_bytes(how) : plain);
}

INLINE VtaTally quantise(const VtaQuantise* how, const VtaMatrices* source, int8_t* packed,
                         void* work) {
  const VtaLayout* layout = &how->layout;
  const Steps steps = steps_of(layout);
  VtaTally tally = {0, 0, 0, 0};
  fill_spare_rows(layout, &steps, packed, how->channels ? how->zero : 0);
  if (!how->channels && layout->area == 1) {
    quantise_matrices(how, &steps, source, packed, work, &tally);
    return tally;
  }
  for (size_t matrix = 0; matrix < layout->stack; matrix++)
    for (size_t row = 0; row < layout->rows; row++) {
      const float* x = host_row(source, matrix, row, 0, NULL);
      int8_t* place = packed + row_start(&steps, matrix, row);
      if (how->channels) fold_image(how, &steps, x, place, work, &tally);
      else quantise_image(how, &steps, x, place, work, &tally);
    }
  return tally;
}

INLINE void dequantise_run(const int8_t* restrict x, size_t count, int32_t zero,
                           const float* restrict scales, size_t scale_step, float* restrict result,
                           VtaTally* tally) {
  for (size_t at = 0; at < count; at++)
    result[at] = ((float)x[at] - (float)zero) * scales[at * scale_step];
  count_ends(x, count, tally);
}

INLINE void dequantise_image(const VtaDequantise* how, const Steps* steps, const int8_t* packed,
                             float* result, int8_t* room, VtaTally* tally) {
  const size_t area = how->layout.area, channels = how->layout.channels;
  const size_t bytes = least_of(WORD, steps->lanes);
  for (size_t first = 0; first < channels; first += bytes) {
    const int8_t* place = packed + first / steps->lanes * steps->block + first % steps->lanes;
    unweave(place, steps->pixel, bytes, area, room, room + area, room + 2 * area, room + 3 * area);
    for (size_t at = first; at < least_of(first + bytes, channels); at++)
      dequantise_run(room + (at - first) * area, area, how->zero, how->scales + at, 0,
                     result + at * area, tally);
  }
}

size_t vta_dequantise_work(const VtaDequantise* how) {
  return most_of(WORD * how->layout.area, padded_channels(&how->layout));
}

INLINE VtaTally dequantise(const VtaDequantise* how, const int8_t* packed, float* result,
                           void* work) {
  const VtaLayout* layout = &how->layout;
  const Steps steps = steps_of(layout);
  VtaTally tally = {0, 0, 0, 0};
  for (size_t matrix = 0; matrix < layout->stack; matrix++)
    for (size_t row = 0; row < layout->rows; row++, result += layout->channels * layout->area) {
      const int8_t* place = packed + row_start(&steps, matrix, row);
      if (layout->area > 1)
        dequantise_image(how, &steps, place, result, work, &tally);
      else
        dequantise_run(packed_row(&steps, place, work), layout->channels, how->zero, how->scales, 1,
                       result, &tally);
    }
  return tally;
}

// ---- The operands of wide products ----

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

size_t vta_split_work(const VtaOperand* how) {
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

// ---- The results of wide products ----

INLINE void join_run(const int8_t* const* planes, size_t bytes, size_t count,
                     int32_t* restrict joined) {
  const int8_t* restrict top = planes[bytes - 1];
  const uint8_t* restrict a = (const uint8_t*)planes[0];
  const uint8_t* restrict b = (const uint8_t*)planes[bytes > 1];
  const uint8_t* restrict c = (const uint8_t*)planes[bytes > 2 ? 2 : 0];
  for (size_t at = 0; at < count; at++) {
    int32_t sum = top[at];
    if (bytes > 3) sum = sum * 256 + c[at];
    if (bytes > 2) sum = sum * 256 + b[at];
    if (bytes > 1) sum = sum * 256 + a[at];
    joined[at] = sum;
  }
}

// One row of the layout, from all its bytes.
INLINE void join_bytes(const VtaSums* how, const Steps* steps, const int8_t* place,
                       size_t byte_step, int8_t* spare, int32_t* joined) {
  const size_t count = how->layout.channels, padded = steps->blocks * steps->lanes;
  const int8_t* planes[sizeof(int32_t)] = {place};
  for (size_t byte = 0; byte < how->bytes; byte++)
    planes[byte] = packed_row(steps, place + byte * byte_step, spare + byte * padded);
  if (how->bytes == 1) join_run(planes, 1, count, joined);
  else if (how->bytes == 2) join_run(planes, 2, count, joined);
  else if (how->bytes == 3) join_run(planes, 3, count, joined);
  else join_run(planes, 4, count, joined);
}

// What turns one row's sums into its values. Up to the scales, all is exact in doubles.
typedef struct {
  // The product of the integers is `sum * step + lost`, since the shift rounded down.
  double step, lost;
  double zero, total, scale, is_centred;
  const double *zeros, *totals, *scales, *offsets, *bias;
} Finish;

// The sum of (a - p)(b - q) is that of ab, less p times that of (b - q), less q times that of a.
INLINE double finished(const Finish* f, double sum, size_t at) {
  double x = sum * f->step + f->lost - (f->zero * f->totals[at] + f->total * f->zeros[at]);
  x = x * f->scale * f->scales[at];
  if (f->offsets) x += f->offsets[at] * f->is_centred;
  if (f->bias) x += f->bias[at];
  return x;
}

// The sums are `joined` if they came in one piece, and else `sums`. An int32 wraps, as ONNX's does.
INLINE void finish_row(const VtaSums* how, Finish f, const int32_t* restrict joined,
                       const double* restrict sums, void* restrict row) {
  const size_t count = how->columns;
  float* restrict floats = row;
  if (how->type == VTA_FLOAT32 && joined)
    for (size_t at = 0; at < count; at++) floats[at] = (float)finished(&f, joined[at], at);
  else if (how->type == VTA_FLOAT32)
    for (size_t at = 0; at < count; at++) floats[at] = (float)finished(&f, sums[at], at);
  else if (how->type == VTA_FLOAT64)
    for (size_t at = 0; at < count; at++) ((double*)row)[at] = finished(&f, sums[at], at);
  else
    for (size_t at = 0; at < count; at++)
      ((uint32_t*)row)[at] = (uint32_t)(int64_t)finished(&f, sums[at], at);
}

// Adds a piece's sums, of which those of a 16-bit operand's high bytes come first.
INLINE void add_piece(const VtaSums* how, const int32_t* restrict joined, double weight,
                      double* restrict sums) {
  const size_t count = how->columns;
  if (how->layout.channels > count)
    for (size_t at = 0; at < count; at++)
      sums[at] += weight * (256.0 * joined[at] + joined[count + at]);
  else
    for (size_t at = 0; at < count; at++) sums[at] += weight * joined[at];
}

// A tile's rows are neighbouring pixels, and its columns are channels.
INLINE void put_tile(const VtaSums* how, const char* restrict tile, size_t matrix, size_t first,
                     size_t count, size_t size, char* restrict images) {
  const size_t area = how->area, columns = how->columns;
  images += ((first / area * how->stack + matrix) * columns * area + first % area) * size;
  for (size_t column = 0; column < columns; column++)
    for (size_t at = 0; at < count; at++)
      memcpy(images + (column * area + at) * size, tile + (at * columns + column) * size, size);
}

size_t vta_join_work(const VtaSums* how) {
  const size_t each_column = sizeof(double) + TILE_ROWS * sizeof(double);
  return 4 * CACHE_LINE + 2 * sizeof(int32_t) * padded_channels(&how->layout) +
         each_column * how->columns;
}

INLINE void join(const VtaSums* how, const int8_t* packed, const double* left, const double* right,
                 void* result, void* work) {
  const VtaLayout* layout = &how->layout;
  const Steps steps = steps_of(layout);
  const size_t rows = how->rows, columns = how->columns, matrices = layout->stack / how->bytes;
  const size_t left_step = how->stack * rows, right_step = how->stack * columns;
  const size_t row_bytes = columns * (how->type == VTA_FLOAT64 ? sizeof(double) : sizeof(float));
  int8_t* spare = taken(&work, sizeof(int32_t) * padded_channels(layout));
  int32_t* joined = taken(&work, sizeof(int32_t) * layout->channels);
  double* sums = taken(&work, sizeof(double) * columns);
  char* tile = taken(&work, TILE_ROWS * row_bytes);

  // Each piece has lost half a step on average. They count as often as their weights add up to.
  const double weights = (double)(matrices / how->stack) * (layout->rows > rows ? 257 : 1) *
                         (layout->channels > columns ? 257 : 1);
  const int is_one_piece = weights == 1 && how->type == VTA_FLOAT32;
  Finish f;
  f.step = (double)((uint64_t)1 << how->shift);
  f.lost = weights * (f.step - 1) / 2;

  for (size_t matrix = 0; matrix < how->stack; matrix++) {
    f.zeros = right + VTA_ZERO * right_step + matrix * columns;
    f.totals = right + VTA_TOTAL * right_step + matrix * columns;
    f.scales = right + VTA_SCALE * right_step + matrix * columns;
    f.offsets = how->offsets ? how->offsets + matrix * columns : NULL;
    f.bias = how->bias ? how->bias + matrix * columns : NULL;
    for (size_t row = 0, tiled = 0; row < rows; row++, left++) {
      if (!is_one_piece) memset(sums, 0, sizeof(double) * columns);
      for (size_t part = matrix; part < matrices; part += how->stack)
        for (size_t piece = row; piece < layout->rows; piece += rows) {
          const int8_t* place = packed + row_start(&steps, part, piece);
          join_bytes(how, &steps, place, matrices * steps.matrix, spare, joined);
          if (!is_one_piece) add_piece(how, joined, piece + rows < layout->rows ? 256 : 1, sums);
        }
      f.zero = left[VTA_ZERO * left_step];
      f.total = left[VTA_TOTAL * left_step] + (double)how->depth * f.zero;
      f.scale = left[VTA_SCALE * left_step];
      f.is_centred = left[VTA_IS_CENTRED * left_step];
      char* to = how->area ? tile + tiled++ * row_bytes
                           : (char*)result + (matrix * rows + row) * row_bytes;
      finish_row(how, f, is_one_piece ? joined : NULL, sums, to);
      if (how->area && (tiled == TILE_ROWS || (row + 1) % how->area == 0)) {
        const size_t first = row + 1 - tiled;
        if (how->type == VTA_FLOAT64)
          put_tile(how, tile, matrix, first, tiled, sizeof(double), result);
        else
          put_tile(how, tile, matrix, first, tiled, sizeof(float), result);
        tiled = 0;
      }
    }
  }
}

// ---- A build of it all for each kind of processor ----

#define BUILD(name, attributes)                                                                  \
  attributes static VtaTally quantise_##name(const VtaQuantise* how, const VtaMatrices* source,  \
                                             int8_t* packed, void* work) {                       \
    return quantise(how, source, packed, work);                                                  \
  }                                                                                              \
  attributes static VtaTally dequantise_##name(const VtaDequantise* how, const int8_t* packed,   \
                                               float* result, void* work) {                      \
    return dequantise(how, packed, result, work);                                                \
  }                                                                                              \
  attributes static int split_##name(size_t count, const VtaOperand* how,                        \
                                     const VtaMatrices* sources, int8_t* const* packed,          \
                                     double* const* facts, void* work) {                         \
    return split(count, how, sources, packed, facts, work);                                      \
  }                                                                                              \
  attributes static void join_##name(const VtaSums* how, const int8_t* packed,                   \
                                     const double* left, const double* right, void* result,      \
                                     void* work) {                                               \
    join(how, packed, left, right, result, work);                                                \
  }                                                                                              \
  static const VtaConverts name = {#name, quantise_##name, dequantise_##name, split_##name,      \
                                   join_##name}

#if defined(__GNUC__) && defined(__x86_64__)
#define HAS_X86_BUILDS
BUILD(avx512, __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"))));
BUILD(avx2, __attribute__((target("avx2"))));
#endif
BUILD(portable, );

const VtaConverts* vta_converts(size_t place) {
#ifdef HAS_X86_BUILDS
  const int has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                         __builtin_cpu_supports("avx512vl");
  if (has_avx512 && !place--) return &avx512;
  if (__builtin_cpu_supports("avx2") && !place--) return &avx2;
#endif
  return place ? NULL : &portable;
}
