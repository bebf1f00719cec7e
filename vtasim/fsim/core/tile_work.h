// What is still to be done to one tile of the accumulator. That is mostly one ALU pass, many short
// GEMMs and a few more passes. Done as one product, its sums stay in registers throughout.
#pragma once

#include "joined_product.h"
#include "passes.h"

namespace vtasim::fsim {

class TileWork {
 public:
  // `origin` points at the start of each scratchpad.
  TileWork(const Design& design, const Kernel& kernel, const Operands& origin);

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

  void finish() {
    if (!product_.empty()) multiply();
    passes_.finish();
    tile_ = operands_ = {};
  }

 private:
  void begin(const Plan& plan, const Indices& at);
  void multiply();
  bool is_by_column(const Pass& pass, const Plan& plan) const;
  std::optional<Finish> take_finish();

  Stretch tile_, operands_;
  const Kernel& kernel_;
  const Operands origin_;
  const size_t lanes_;
  // In the order in which they are done.
  std::optional<Start> start_;
  JoinedProduct product_;
  WaitingPasses passes_;
};

}  // namespace vtasim::fsim
