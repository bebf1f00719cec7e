// The loops of ROWS. docs/rows.md says what they compute.
#pragma once

#include "kernel.h"

namespace vtasim::fsim {

// A ROWS that has been checked, with its places found. Strides count values.
struct Rows {
  RowMap map;
  RowReduce reduce;
  bool negate, accumulate;
  uint8_t shift, segment_bits;
  int32_t imm;
  uint32_t lines, length, batch, block;
  uint32_t last_lanes;  // how many of a line's last element belong to it
  uint32_t line_stride, element_stride, operand_stride;
  int32_t *values, *results;
  const int32_t* operands;  // null if it reads none
  const int8_t* table;
};

// Each takes only blocks that are whole vectors: of 4 lanes, 8 and 16.
void rows_portably(const Rows&);
void rows_avx2(const Rows&);
void rows_avx512(const Rows&);

}  // namespace vtasim::fsim
