// What is still to be done to one tile of the accumulator. That is mostly one ALU pass, many short
// GEMMs and a few more passes. Done as one product, its sums stay in registers throughout.
#pragma once

#include "data_path.h"
#include "joined_product.h"
#include "passes.h"

namespace vtasim::fsim {

class TileWork {
 public:
  TileWork(DataPath& path, const int8_t* const* tiles)
      : path_(path), product_(path.lanes(), tiles) {}

  // The elements of ACC that it writes, and a stretch around the others that it reads.
  const Stretch& tile() const { return tile_; }
  const Stretch& operands() const { return operands_; }
  JoinedProduct& product() { return product_; }

  // Each addition is to this work's tile, unless it has none.
  void add(const Pass& pass) {
    if (!passes_.accepts(pass)) finish();
    passes_.add(pass);
    tile_ = tile_of(pass), operands_.cover(operands_of(pass));
  }

  void add(const Plan& plan, const Indices& at) {
    if (!passes_.empty() || !product_.accepts(plan)) begin(plan, at);
    product_.add(at);
  }

  [[gnu::noinline]] void finish() {
    if (!product_.empty()) {
      const TileJob job{&product_.plan(), uint32_t(tile_.begin), start_, product_.columns(),
                        product_.taps(), product_.slices(), passes_.list()};
      path_.finish_tile(job, product_.steps());
    } else if (!passes_.empty()) {
      path_.make_passes(passes_.list());
    }
    start_.reset(), product_.clear(), passes_.clear();
    tile_ = operands_ = {};
  }

 private:
  void begin(const Plan& plan, const Indices& at) {
    const Span<Pass> passes = passes_.list();
    const bool follows_one_pass = product_.empty() && passes.size == 1;
    if (const auto start = follows_one_pass ? path_.as_start(passes[0], plan) : std::nullopt) {
      start_ = start, passes_.clear();
    } else {
      finish();
    }
    product_.begin(plan);
    tile_ = tile_of(plan, at);
  }

  Stretch tile_, operands_;
  DataPath& path_;
  // In the order in which they are done.
  std::optional<Start> start_;
  JoinedProduct product_;
  WaitingPasses passes_;
};

}  // namespace vtasim::fsim
