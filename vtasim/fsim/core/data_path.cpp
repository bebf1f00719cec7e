#include "data_path.h"

namespace vtasim::fsim {

void DataPath::finish_tile(TileJob job, uint64_t steps) {
  job.columns = recorder.keep(job.columns), job.taps = recorder.keep(job.taps);
  job.slices = recorder.keep(job.slices), job.passes = recorder.keep(job.passes);
  perform_product(steps, [this, job] { run(job); });
}

void DataPath::run(const TileJob& job) {
  Finish finish;
  const size_t fused = as_finish(job.passes, *job.plan, finish);
  Operands m = operands_at({job.dst, 0, 0}, job.slices.data);
  m.start = job.start ? &*job.start : nullptr;
  m.finish = fused ? &finish : nullptr;
  Product product = job.plan->products[0];
  product.columns = job.columns, product.taps = job.taps;
  kernel_.multiply({&product, 1}, m);
  if (fused < job.passes.size) run_passes({&job.passes[fused], job.passes.size - fused});
}

// Whether the plan's product can make the pass, which needs one operand for each of its columns.
bool DataPath::is_by_column(const Pass& pass, const Plan& plan) const {
  const uint32_t rows = plan.tile.rows;
  if (!kernel_.fuses_passes || !rows) return false;
  if (pass.use_imm) return true;
  if (pass.count == rows) return !pass.src_step && !pass.width;
  return !pass.src_step && pass.width == rows && pass.src_row_step == 1;
}

std::optional<Start> DataPath::as_start(const Pass& pass, const Plan& plan) const {
  if (!is_by_column(pass, plan)) return std::nullopt;
  if (pass.op == LaneOp::kZero) return Start{};
  if (pass.op == LaneOp::kMax && !pass.use_imm) return Start{acc_ + pass.src * lanes_};
  return std::nullopt;
}

// Returns how many of the first passes `finish` stands for. That depends on the shifts' values.
size_t DataPath::as_finish(Span<Pass> passes, const Plan& plan, Finish& finish) const {
  size_t taken = 0;
  const auto next_is = [&](LaneOp op, bool use_imm) {
    return taken < passes.size && passes[taken].op == op && passes[taken].use_imm == use_imm &&
           is_by_column(passes[taken], plan);
  };
  if (next_is(LaneOp::kShr, false)) {
    const int32_t* shifts = acc_ + passes[taken].src * lanes_;
    uint32_t bits = 0;
    for (size_t at = 0; at < plan.tile.columns * lanes_; ++at) bits |= shifts[at];
    if (bits <= kLongestShift) finish.shifts = shifts, ++taken;
  }
  if (next_is(LaneOp::kShr, true) && uint32_t(passes[taken].imm) <= kLongestShift)
    finish.shift = passes[taken++].imm;
  if (next_is(LaneOp::kMin, true)) finish.clips = true, finish.high = passes[taken++].imm;
  if (next_is(LaneOp::kMax, true)) finish.clips = true, finish.low = passes[taken++].imm;
  return taken;
}

void DataPath::make_passes(Span<Pass> passes) {
  recorder.perform(passes.size * passes[0].count * lanes_,
                   [this, kept = recorder.keep(passes)] { run_passes(kept); });
}

void DataPath::run_passes(Span<Pass> passes) const {
  size_t width = passes[0].count;
  for (const Pass& pass : passes)
    if (pass.width) width = pass.width;
  kernel_.make_passes(acc_, lanes_, passes, width);
}

void DataPath::copy_inputs(size_t to, const Stretch& from) {
  const size_t bytes = kernel_.inp_bytes, size = (from.end - from.begin) * bytes;
  recorder.perform(size, [size, to = inp_ + to * bytes, from = inp_ + from.begin * bytes] {
    std::memcpy(to, from, size);
  });
}

}  // namespace vtasim::fsim
