#include "tile_work.h"

namespace vtasim::fsim {

TileWork::TileWork(const Design& design, const Kernel& kernel, const Operands& origin)
    : kernel_(kernel),
      origin_(origin),
      lanes_(size_t{design.batch} * design.block),
      product_(lanes_, origin.wgt),
      passes_(kernel, origin.acc, lanes_) {}

// Whether the plan's product can make the pass, which needs one operand for each of its columns.
bool TileWork::is_by_column(const Pass& pass, const Plan& plan) const {
  const uint32_t rows = plan.tile.rows;
  if (!kernel_.fuses_passes || !rows) return false;
  if (pass.use_imm) return true;
  if (pass.count == rows) return !pass.src_step && !pass.width;
  return !pass.src_step && pass.width == rows && pass.src_row_step == 1;
}

void TileWork::begin(const Plan& plan, const Indices& at) {
  if (!product_.empty()) multiply();
  const Span<Pass> passes = passes_.list();
  if (passes.size == 1 && is_by_column(passes[0], plan)) {
    if (passes[0].op == LaneOp::kZero) start_ = Start{};
    if (passes[0].op == LaneOp::kMax && !passes[0].use_imm)
      start_ = Start{origin_.acc + passes[0].src * lanes_};
    if (start_) passes_.drop(1);
  }
  passes_.finish();
  product_.begin(plan);
  tile_ = tile_of(plan, at);
}

// Takes as many of the first passes as a `Finish` can stand for.
std::optional<Finish> TileWork::take_finish() {
  const Span<Pass> passes = passes_.list();
  size_t taken = 0;
  const auto next_is = [&](LaneOp op, bool use_imm) {
    return taken < passes.size && passes[taken].op == op && passes[taken].use_imm == use_imm &&
           is_by_column(passes[taken], product_.plan());
  };
  Finish finish;
  if (next_is(LaneOp::kShr, false)) {
    const int32_t* shifts = origin_.acc + passes[taken].src * lanes_;
    uint32_t bits = 0;
    for (size_t at = 0; at < product_.plan().tile.columns * lanes_; ++at) bits |= shifts[at];
    if (bits <= kLongestShift) finish.shifts = shifts, ++taken;
  }
  if (next_is(LaneOp::kShr, true) && uint32_t(passes[taken].imm) <= kLongestShift)
    finish.shift = passes[taken++].imm;
  if (next_is(LaneOp::kMin, true)) finish.clips = true, finish.high = passes[taken++].imm;
  if (next_is(LaneOp::kMax, true)) finish.clips = true, finish.low = passes[taken++].imm;
  if (!taken) return std::nullopt;
  passes_.drop(taken);
  return finish;
}

void TileWork::multiply() {
  const std::optional<Finish> finish = passes_.empty() ? std::nullopt : take_finish();
  Operands m = origin_;
  m.acc += tile_.begin * lanes_;
  m.wgt = product_.slices();
  m.start = start_ ? &*start_ : nullptr;
  m.finish = finish ? &*finish : nullptr;
  m.lookahead->aim(product_.steps());
  const Product product = product_.take();
  kernel_.multiply({&product, 1}, m);
  start_.reset();
}

}  // namespace vtasim::fsim
