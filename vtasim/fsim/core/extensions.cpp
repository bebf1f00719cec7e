// The part of a machine that runs the instructions of docs/extensions.md.
#include <cstring>
#include <utility>

#include "machine.h"

namespace vtasim::fsim {

Extensions::Extensions(const Design& design, const Kernel& kernel)
    : loops(extension_kernel(kernel, design.block)),
      records(size_t{design.depth[kRequant]} * design.element_bytes[kRequant]),
      table(design.element_bytes[kTable]),
      requant(design.depth[kRequant], Requant(design.block)),
      used(requant.size()),
      seen(design.depth[kAcc]) {}

void Extensions::reset() {
  std::fill(table.begin(), table.end(), 0);
  std::fill_n(records.begin(), records.size() / requant.size() * used, 0);
  for (; used; --used) requant[used - 1].decode(records.data());
}

void Extensions::write(Memory memory, size_t first, size_t count, const int8_t* from) {
  if (memory == kTable) return void(std::copy_n(from, table.size(), table.begin()));
  const size_t size = records.size() / requant.size();
  std::copy_n(from, count * size, &records[first * size]);
  for (size_t at = first; at < first + count; ++at) requant[at].decode(&records[at * size]);
  used = std::max(used, first + count);
}

void Machine::declare(const Design& design) {
  if (design.extensions == design_.extensions) return;
  if (design.extensions & ~built_extensions_) throw std::invalid_argument("no such extension");
  design_ = design;
  cache_ = DecodeCache(design);
}

[[gnu::noinline]] void Machine::perform_extended(Decoded& instruction, Surroundings& world) {
  check(instruction);
  instruction.checked = false;  // It must come this way again.
  const Instruction& insn = instruction.insn;
  if (insn.opcode == kLoad) {
    load_extended(insn, instruction.transfer, world.dram);
  } else if (insn.opcode == kStore) {
    store_extended(insn, instruction.transfer, world.dram);
  } else if (insn.opcode == kRows) {
    if (insn.row_elements()) run_rows(insn);
  } else if (insn.steps()) {
    multiply_extended(instruction, world.watchdog);
  }
  world.counters[instruction.counter] += instruction.amount;
  world.watchdog.spend(instruction.work);
}

void Machine::load_extended(const Instruction& insn, Transfer& t, const Dram& dram) {
  const int8_t* from = t.rows ? locate(insn, t, dram) : nullptr;
  if (t.memory == kWgt) return load_transposed(insn, t, from);
  if (t.memory == kInp) backlog_.before_inputs_change(t.elements);
  if (t.cleared) {  // Only INP comes here with pads.
    std::byte* pads = inp_.data() + insn.sram_base * lanes_ * kernel_.inp_bytes;
    const int value = insn.pad_value + kernel_.inp_offset;
    act(t.cleared * lanes_, [=, count = t.cleared * lanes_] {
      if (kernel_.inp_bytes == 1) return void(std::memset(pads, value, count));
      std::fill_n(reinterpret_cast<int16_t*>(pads), count, value);
    });
  }
  if (!from) return;
  act(t.rows * t.width * t.element_bytes, [=] {
    // A row at a time, since a kernel would zero the gaps between rows.
    for (size_t y = 0; y < t.rows; ++y) {
      const int8_t* row = from + y * t.dram_stride * t.element_bytes;
      const size_t first = t.first + y * t.sram_stride, values = t.width * lanes_;
      if (t.memory == kInp) {
        kernel_.load_inp(inp_.data() + first * lanes_ * kernel_.inp_bytes, row,
                         {1, values, values, values});
      } else {
        extensions_->write(t.memory, first, t.width, row);
      }
    }
  });
}

void Machine::load_transposed(const Instruction& insn, const Transfer& t, const int8_t* from) {
  if (t.cleared) wgt_.clear(insn.sram_base, t.cleared);
  if (!from) return;
  backlog_.finish();  // Its products may read tiles that these replace.
  const size_t bytes = t.element_bytes, size = t.width * bytes, block = design_.block;
  const auto transpose = extensions_->loops.transpose;
  for (size_t y = 0; y < t.rows; ++y) {
    int8_t* to = wgt_.own(t.first + y * t.sram_stride, t.width);
    const int8_t* row = from + y * t.dram_stride * bytes;
    act(size, [=] {
      for (size_t at = 0; at < size; at += bytes) transpose(to + at, row + at, block);
    });
  }
}

void Machine::store_extended(const Instruction& insn, Transfer& t, const Dram& dram) {
  if (!t.rows) return;
  for_each_stage(insn, [&](const Stage& stage) {
    check_index(stage.reads, "requant_base or y_size", stage.first + stage.count - 1);
  });
  int8_t* to = locate(insn, t, dram);
  before_store(t, to);
  const size_t values = t.width * lanes_, per_row = insn.per_row;
  const Requant* requant = insn.requantise ? &extensions_->requant[insn.requant_base] : nullptr;
  const int8_t* table = insn.lookup ? extensions_->table.data() : nullptr;
  const Byte byte = insn.high ? Byte::kHigh : insn.wide ? Byte::kLow : Byte::kOnly;
  const Requantise requantise = extensions_->loops.requantise[size_t(byte)];
  act(t.rows * values, [=] {
    for (size_t y = 0; y < t.rows; ++y) {
      int8_t* row = to + y * t.dram_stride * lanes_;
      const int32_t* sums = acc_.data() + t.first * lanes_ + y * values;
      if (requant) {
        requantise(row, sums, t.width * design_.batch, requant[y * per_row]);
      } else {
        kernel_.store_out(row, sums, {1, values, values, values});
      }
      if (table) extensions_->loops.look_up(row, values, table);
    }
  });
}

void Machine::multiply_extended(Decoded& instruction, Watchdog& watchdog) {
  const Instruction& insn = instruction.insn;
  if (insn.reset) return sweep(instruction, watchdog);
  const Span<uint32_t> uops = uops_of(insn);
  Indices highest = highest_indices(uops);
  highest.src += kOpcodeRows[insn.opcode].src_span - 1;
  check_gemm(insn, highest);
  if (insn.fresh) start_afresh(insn, uops, watchdog);
  if (insn.opcode == kGemm) return gemm(instruction, watchdog);
  backlog_.finish();

  // Sums commute, so each micro-op can take all its steps at once and keep its weights to hand.
  const auto run = insn.opcode == kScale ? extensions_->loops.scale : extensions_->loops.depthwise;
  const Indices out{insn.dst_factor_out, insn.src_factor_out, insn.wgt_factor_out};
  const Indices in{insn.dst_factor_in, insn.src_factor_in, insn.wgt_factor_in};
  const uint64_t row_work = uint64_t{insn.iter_in} * lanes_ * design_.block;
  const uint32_t most_rows = Watchdog::kPeriod / row_work + 1;
  for (const uint32_t uop : uops) {
    for (uint32_t done = 0; done < insn.iter_out; done += most_rows) {
      const uint32_t rows = std::min(most_rows, insn.iter_out - done);
      const Indices at{design_.uop.dst.get(uop) + done * out.dst,
                       design_.uop.src.get(uop) + done * out.src,
                       design_.uop.wgt.get(uop) + done * out.wgt};
      const Steps steps{{rows, out}, {insn.iter_in, in}, design_.batch};
      const size_t reach = size_t{rows - 1} * out.wgt + size_t{insn.iter_in - 1} * in.wgt + 1;
      const auto tiles = path_.recorder.keep<const int8_t*>({wgt_.tiles() + at.wgt, reach});
      act(rows * row_work, [=] { run(steps, path_.operands_at(at, tiles.data)); });
      watchdog.spend(rows * row_work);
    }
  }
}

void Machine::run_rows(const Instruction& insn) {
  const RowParts parts(insn);
  for (const RowParts::Part& part : {parts.lines, parts.operands, parts.results})
    if (part.count) backlog_.finish(stretch(part.first, part.count));
  const uint32_t lanes = lanes_;
  Rows rows{};
  rows.map = RowMap(insn.map), rows.reduce = RowReduce(insn.reduce);
  rows.negate = insn.negate, rows.accumulate = insn.accumulate;
  rows.shift = insn.shift, rows.segment_bits = insn.segment_bits, rows.imm = insn.imm;
  rows.lines = insn.lines, rows.length = insn.length;
  rows.batch = design_.batch, rows.block = design_.block;
  rows.last_lanes = insn.lanes ? insn.lanes : design_.block;
  rows.line_stride = insn.interleaved ? lanes : insn.length * lanes;
  rows.element_stride = insn.interleaved ? insn.lines * lanes : lanes;
  rows.operand_stride = insn.source == kSourceEach ? lanes : 0;
  rows.values = acc_.data() + insn.base * lanes_, rows.results = acc_.data() + insn.result * lanes_;
  if (parts.operands.count) rows.operands = acc_.data() + insn.operand * lanes_;
  rows.table = extensions_->table.data();
  if (!rows.operand_stride && !parts.results.count && !insn.lanes)  // All lines are treated alike.
    rows.lines = 1, rows.length = parts.lines.count, rows.element_stride = lanes;
  act(parts.lines.count * lanes_, [rows, run = extensions_->loops.rows] { run(rows); });
}

// Zeroes the accumulators that the instruction will touch, leaving out its reduction's repeats.
void Machine::start_afresh(const Instruction& insn, Span<uint32_t> uops, Watchdog& watchdog) {
  std::vector<uint8_t>& seen = extensions_->seen;
  if (sweep_uops_.size() < uops.size) sweep_uops_.resize(uops.size);
  size_t distinct = 0;
  for (const uint32_t uop : uops) {
    const size_t dst = design_.uop.dst.get(uop);
    if (!std::exchange(seen[dst], true)) sweep_uops_[distinct++] = {dst, 0};
  }
  for (size_t at = 0; at < distinct; ++at) seen[sweep_uops_[at].dst] = false;
  const size_t outer = insn.dst_factor_out ? insn.iter_out : 1;
  const size_t inner = insn.dst_factor_in ? insn.iter_in : 1;
  const Sweep reset{LaneOp::kZero, true, 0, {sweep_uops_.data(), distinct}, outer, inner, {},
                    {insn.dst_factor_out, 0}, {insn.dst_factor_in, 0}};
  if (const std::optional<Pass> pass = as_pass(reset)) return backlog_.add(*pass);
  run_sweep(reset, watchdog);
}

}  // namespace vtasim::fsim
