// Turns a GEMM's micro-ops and loops into matrix products. The steps of one GEMM only add to
// accumulators, modulo 2^32, so any regrouping of them gives the same result.
#pragma once

#include <unordered_map>

#include "kernel.h"
#include "vtasim/_native/isa.h"

namespace vtasim::fsim {

// Scratchpad indices, or the steps between them, in elements.
struct Indices {
  uint32_t dst, src, wgt;
};

struct Loop {
  uint32_t extent;
  Indices step;
};

struct Loops {
  Loop outer, inner;
};

struct Plan {
  std::vector<Product> products;
  std::vector<Offset> offsets;  // what the products point into
  Loops repeats;                // the loops that did not become an axis of the products
  uint64_t steps;               // in one pass over the products
  Indices highest;              // among the micro-ops alone
  size_t wgt_tiles = 0;         // how far into WGT one pass reads

  // The rest describes a plan of one product.
  size_t inp_values = 0;    // how far into INP it reads
  size_t acc_elements = 0;  // how far into ACC it writes
  // In elements, if it adds once to each of a run of them, column after column. Otherwise zeros.
  struct {
    uint32_t rows, columns;
  } tile = {};
};

inline Stretch tile_of(const Plan& plan, const Indices& at) {
  return stretch(at.dst, plan.acc_elements);
}

// The most multiplications in one pass over a plan's products, which cannot be interrupted.
constexpr uint64_t kMaxPassWork = uint64_t{1} << 31;

// Remembers its plans by the micro-ops' contents, since programs repeat a few kernels many times.
class Planner {
 public:
  explicit Planner(const Design& design);

  // The most micro-ops that one plan takes.
  size_t max_uops() const { return max_steps_; }

  // Changes whenever a plan is discarded.
  uint64_t epoch() const { return epoch_; }

  // Valid while the epoch lasts. There is at least one step, and the loops stay in range.
  const Plan& plan(Span<uint32_t> uops, const Loops& loops);
  // The same if it was made before, or else null. This discards no plan.
  const Plan* known(Span<uint32_t> uops, const Loops& loops) const;

 private:
  struct Entry {
    std::vector<uint32_t> uops;
    Loops loops;
    Plan plan;

    bool matches(Span<uint32_t> other_uops, const Loops& other_loops) const;
  };

  void build(Span<uint32_t> uops, const Loops& loops, Plan& plan) const;

  const Design design_;
  const uint64_t max_steps_;
  std::unordered_map<uint64_t, Entry> entries_;
  size_t bytes_ = 0;
  uint64_t epoch_ = 0;
};

}  // namespace vtasim::fsim
