// The loops of matcher.py, for it and for the emitter.
#pragma once

#include "vtasim/_native/bindings.h"
#include "vtasim/compiler/column.h"
#include "vtasim/compiler/dma/rectangles.h"

namespace vtasim::compiler {

// From `Rules` in matcher.py.
struct Rules {
  Limits limits;
  int64_t bridge, depth, lanes;
  bool stores;

  explicit Rules(nb::handle rules);
};

struct Plan {
  std::vector<Transfer> transfers;
  std::vector<Cell> partial;
  Fault fault;
};

Plan match(const Nest& nest, const Rules& rules);

// A `Copy` in each of some rows, which give its outer variables their values.
struct Nests {
  // Its origins are those of the last row that was given to `in_row`.
  Nest nest;
  // A value for each row: the origins of `sram` and `dram`, then of the guards and of the pads.
  std::vector<std::vector<int64_t>> origins;

  Nests(nb::handle copy, const nb::dict& outer, size_t rows);
  const Nest& in_row(size_t row);
  Linear& index(size_t number);
};

}  // namespace vtasim::compiler
