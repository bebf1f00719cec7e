#include "machine.h"

#include <cinttypes>
#include <cstdio>

namespace vtasim::fsim {
namespace {

template <class... Values>
[[noreturn, gnu::noinline, gnu::cold]] void fail(const char* format, Values... values) {
  char text[256];
  std::snprintf(text, sizeof text, format, values...);
  throw Fault(text);
}

// How far the two loops carry an index.
uint64_t travel(const Instruction& insn, uint64_t factor_out, uint64_t factor_in) {
  return (insn.iter_out - 1) * factor_out + (insn.iter_in - 1) * factor_in;
}

// A loop that runs once has no step, whatever its factors hold.
Loop loop_of(uint32_t extent, const Indices& step) {
  return {extent, extent > 1 ? step : Indices{}};
}

}  // namespace

int8_t* Machine::locate(const Instruction& insn, Transfer& transfer, const Dram& dram) {
  const uint64_t start = insn.dram_base * transfer.element_bytes;
  int8_t* data = dram.find(start, transfer.dram_bytes, transfer.segment);
  if (!data)
    fail("%s DRAM 0x%" PRIx64 "..0x%" PRIx64
         ", outside every buffer; correct its dram_base, sizes or stride",
         insn.opcode == kStore ? "writes" : "reads", start, start + transfer.dram_bytes);
  return data;
}

Machine::Machine(const Design& design, const Kernel& kernel)
    : design_(design),
      kernel_(kernel),
      lanes_(size_t{design.batch} * design.block),
      uop_(design.depth[kUop]),
      inp_(design.depth[kInp] * lanes_ * kernel.inp_bytes + kRescueBytes),
      wgt_(design.depth[kWgt], design.element_bytes[kWgt]),
      acc_(design.depth[kAcc] * lanes_),
      planner_(design),
      path_(design, kernel, acc_.data(), inp_.data()),
      backlog_(design, kernel, path_, wgt_.tiles()),
      cache_(design) {
  if (design.extensions) extensions_ = std::make_unique<Extensions>(design, kernel);
  Machine::reset();
}

void Machine::reset() {
  ++uop_changes_;
  uop_.fill_bytes(0);
  clear(kInp, 0, design_.depth[kInp]);
  wgt_.reset();
  acc_.fill_bytes(0);
  if (extensions_) extensions_->reset();
}

[[gnu::noinline]] void Machine::note_extremes(uint32_t index, const Instruction& insn,
                                              Transfer& t) {
  const int8_t* first = locate(insn, t, world_->dram);
  const size_t bytes = t.element_bytes;
  const Rectangle shape{t.rows, t.width * bytes, t.dram_stride * bytes, 0};
  act(shape.rows * shape.values, [=] {
    const Extremes found = kernel_.count_extremes(first, shape);
    if (found.highest || found.lowest) world_->extremes->push_back({index, found});
  });
}

void Machine::record(Recording* recording) {
  recording_ = recording;
  if (recording) recording->tape = Tape(tape_pool_);
  path_.recorder.tape = recording ? &recording->tape : nullptr;
}

void Machine::play(const Recording& recording, uint32_t& instruction, Surroundings& world) {
  world_ = &world;
  recording.tape.play([&](uint32_t index, uint64_t work) {
    instruction = index;
    world.watchdog.spend(work);
  });
  world.counters = recording.counters;
  world.tokens = Tokens(recording.tokens);
}

[[gnu::flatten]] void Machine::execute(const uint8_t* instructions, uint32_t& next, uint32_t end,
                                       Surroundings& world) {
  // However this call ends, the accumulator is up to date after it.
  struct Finally {
    Backlog& backlog;
    ~Finally() { backlog.finish(); }
  } finally{backlog_};
  world_ = &world, path_.recorder.instruction = &next;
  path_.scout.follow(design_, world.dram, instructions, next, end);
  constexpr uint32_t kFetchAhead = 32;
  for (uint32_t index = next; index < end; next = ++index) {
    __builtin_prefetch(instructions + std::min(index + kFetchAhead, end) * kInstructionBytes);
    Decoded& instruction = cache_.at(Bits::at(instructions, index));
    if (!world.tokens.allow(instruction.traffic)) return;
    const Instruction& insn = instruction.insn;
    perform(instruction, world);
    // The low byte of a wide value takes every value, and says nothing of saturation.
    if (insn.opcode == kStore && world.extremes && instruction.transfer.rows &&
        insn.wide == insn.high)
      note_extremes(index, insn, instruction.transfer);
    world.tokens.apply(instruction.traffic);
  }
}

inline void Machine::perform(Decoded& instruction, Surroundings& world) {
  if (!instruction.checked) {
    if (uses_extension(design_, instruction.insn)) return perform_extended(instruction, world);
    check(instruction);
  }
  const Instruction& insn = instruction.insn;
  Transfer& transfer = instruction.transfer;
  if (insn.opcode == kLoad) {
    const int8_t* from = transfer.rows ? locate(insn, transfer, world.dram) : nullptr;
    if (transfer.memory == kUop && (transfer.cleared || from)) ++uop_changes_;
    if (transfer.memory == kInp) {
      backlog_.before_inputs_change(transfer.elements);
    } else if (transfer.memory != kWgt && transfer.memory != kUop) {
      backlog_.finish(transfer.elements);
    }
    if (transfer.cleared) clear_pads(transfer, insn.sram_base);
    if (from) load(transfer, from);
  } else if (insn.opcode == kStore && transfer.rows) {
    int8_t* to = locate(insn, transfer, world.dram);
    before_store(transfer, to);
    store(transfer, to);
  } else if (instruction.steps) {
    insn.opcode == kGemm ? gemm(instruction, world.watchdog) : alu(instruction, world.watchdog);
  }
  world.counters[instruction.counter] += instruction.amount;
  world.watchdog.spend(instruction.work);
}

// Checks all that depends on the instruction's bits alone.
[[gnu::noinline]] void Machine::check(Decoded& instruction) const {
  const Instruction& insn = instruction.insn;
  if (!design_.has_opcode(insn.opcode))
    fail("has the unknown opcode %u; use 0 to %d, or one of a declared extension", insn.opcode,
         int{kAlu});
  if (!design_.alu_rows[insn.alu_opcode].known)
    fail("has the unknown ALU opcode %u; use 0 to %d, or one of a declared extension",
         insn.alu_opcode, kCompiledAluOps - 1);
  if (insn.opcode == kLoad || insn.opcode == kStore) {
    const bool loads = insn.opcode == kLoad;
    const Transfer& t = instruction.transfer = loads ? checked_load(insn) : checked_store(insn);
    const Memory type = loads ? kMemoryRows[insn.memory_type].scratchpad : kOut;
    instruction.counter = kMemoryRows[type].counter;
    instruction.amount = uint64_t{insn.y_size} * insn.x_size * design_.element_bytes[type];
    instruction.work = (t.cleared + t.rows * t.width) * t.element_bytes;
  } else if (insn.opcode == kRows) {
    check_rows(insn);
    instruction.counter = kOpcodeRows[kRows].counter;
    instruction.amount = insn.row_elements();
    instruction.work = insn.row_elements() * lanes_;
  } else {
    instruction.counter = kOpcodeRows[insn.opcode].counter;
    instruction.amount = insn.opcode != kAlu && insn.reset ? 0 : insn.steps();
    instruction.work = 0;  // Loops pay as they go.
  }
  instruction.checked = true;
}

void Machine::check_rows(const Instruction& insn) const {
  if (!is_valid_rows(insn))
    fail("has an unknown map, reduce or source, or LENGTH with a map that multiplies; use known "
         "codes, and LENGTH only with %s", "KEEP or ADD");
  if (!insn.row_elements()) return;
  const RowParts parts(insn);
  check_index(kAcc, "base, lines or length", parts.lines.end() - 1);
  if (parts.operands.count) check_index(kAcc, "operand or lines", parts.operands.end() - 1);
  if (parts.results.count) check_index(kAcc, "result or lines", parts.results.end() - 1);
  if (!parts.are_apart())
    fail("has lines, operands and results that overlap in %s; move its base, operand or result",
         kMemoryRows[kAcc].name);
}

void Machine::check_index(Memory memory, const char* operand, uint64_t highest) const {
  if (highest >= design_.depth[memory])
    fail("reaches %s element %" PRIu64 ", and that scratchpad has %u; correct its %s",
         kMemoryRows[kMemoryRows[memory].scratchpad].name, highest, design_.depth[memory], operand);
}

Transfer Machine::checked_rectangle(const Instruction& insn) const {
  Transfer t;
  const uint64_t width = insn.padded_width(), elements = width * insn.padded_height();
  if (elements == 0) return t;
  t.memory = Memory(insn.memory_type);
  check_index(t.memory, "sram_base or its sizes", insn.sram_base + elements - 1);
  t.element_bytes = design_.element_bytes[t.memory];
  t.elements = stretch(insn.sram_base, elements);
  if (elements != size_t{insn.y_size} * insn.x_size) t.cleared = elements;
  if (insn.y_size == 0 || insn.x_size == 0) return t;
  t.first = insn.sram_base + insn.y_pad_0 * width + insn.x_pad_0;
  t.rows = insn.y_size, t.width = insn.x_size;
  t.sram_stride = width, t.dram_stride = insn.x_stride;
  t.dram_bytes = (uint64_t{t.rows - 1} * t.dram_stride + t.width) * t.element_bytes;
  return t;
}

Transfer Machine::checked_load(const Instruction& insn) const {
  if (insn.x_size == 0) return {};
  if (!design_.can_load(insn.memory_type))
    fail("loads memory type %u; use UOP, WGT, INP, ACC, ACC_8BIT or one of a declared extension",
         insn.memory_type);
  if (!is_valid_load(design_, insn))
    fail("pads %s, which takes no pads; clear them", kMemoryRows[insn.memory_type].name);
  return checked_rectangle(insn);
}

Transfer Machine::checked_store(const Instruction& insn) const {
  if (insn.x_size == 0 || insn.y_size == 0) return {};
  if (insn.memory_type != kOut) fail("stores memory type %u; use OUT", insn.memory_type);
  return checked_rectangle(without_pads(insn));
}

void Machine::clear(Memory memory, size_t first, size_t count) {
  if (memory == kInp) {
    const size_t bytes = lanes_ * kernel_.inp_bytes;
    act(count * lanes_, [to = inp_.data() + first * bytes, zero = kernel_.inp_offset,
                         size = count * bytes] { std::memset(to, zero, size); });
  } else if (memory == kWgt) {
    wgt_.clear(first, count);
  } else if (memory == kUop) {
    std::fill_n(uop_.data() + first, count, 0);
  } else {
    act(count * lanes_, [=] { std::fill_n(acc_.data() + first * lanes_, count * lanes_, 0); });
  }
}

inline void Machine::clear_pads(const Transfer& t, size_t base) {
  if (t.memory != kInp || !t.rows) return clear(t.memory, base, t.cleared);
  // The kernel clears between the rows as it loads them.
  const size_t after_data = t.first + (t.rows - 1) * t.sram_stride + t.width;
  if (t.first > base) clear(kInp, base, t.first - base);
  if (after_data < base + t.cleared) clear(kInp, after_data, base + t.cleared - after_data);
}

inline void Machine::load(const Transfer& t, const int8_t* from) {
  if (t.memory == kWgt)
    return wgt_.borrow(t.first, t.rows, t.width, t.sram_stride, from, t.dram_stride);
  if (t.memory == kInp)
    return load_inp(t.first, from,
                    {t.rows, t.width * lanes_, t.sram_stride * lanes_, t.dram_stride * lanes_});
  if (t.memory != kUop) return act(t.rows * t.width * lanes_, [=] { load_rows(t, from); });
  if (recording_) recording_->note_uops(t.segment, from, t.dram_bytes);
  load_rows(t, from);
}

void Machine::load_inp(size_t first, const int8_t* from, const Rectangle& shape) {
  std::byte* to = inp_.data() + first * lanes_ * kernel_.inp_bytes;
  act(shape.rows * shape.values, [=, load = kernel_.load_inp] { load(to, from, shape); });
}

[[gnu::noinline]] void Machine::load_rows(const Transfer& t, const int8_t* from) {
  const size_t bytes = t.width * t.element_bytes;
  for (size_t y = 0; y < t.rows; ++y) {
    const int8_t* row = from + y * t.dram_stride * t.element_bytes;
    const size_t to = t.first + y * t.sram_stride;
    if (t.memory == kUop) {
      std::memcpy(uop_.data() + to, row, bytes);
    } else if (t.memory == kAcc) {
      std::memcpy(acc_.data() + to * lanes_, row, bytes);
    } else {
      std::copy_n(row, bytes, acc_.data() + to * lanes_);
    }
  }
}

void Machine::before_store(const Transfer& t, const int8_t* to) {
  if (recording_) recording_->note_store(t.segment, to, t.dram_bytes);
  const Stretch bytes = stretch(uintptr_t(to), t.dram_bytes);
  if (wgt_.surely_avoids(bytes)) return backlog_.finish(t.elements);
  backlog_.finish();
  wgt_.make_way(bytes, path_.recorder);
}

void Machine::store(const Transfer& t, int8_t* to) const {
  const Rectangle shape{t.rows, t.width * lanes_, t.dram_stride * lanes_, t.width * lanes_};
  act(shape.rows * shape.values,
      [=, from = acc_.data() + t.first * lanes_] { kernel_.store_out(to, from, shape); });
}

Span<uint32_t> Machine::uops_of(const Instruction& insn) const {
  check_index(kUop, "uop_end", insn.uop_end - 1);
  return {uop_.data() + insn.uop_bgn, insn.micro_ops()};
}

Indices Machine::highest_indices(Span<uint32_t> uops) const {
  Indices highest{};
  for (const uint32_t uop : uops) {
    highest.dst = std::max(highest.dst, design_.uop.dst.get(uop));
    highest.src = std::max(highest.src, design_.uop.src.get(uop));
    highest.wgt = std::max(highest.wgt, design_.uop.wgt.get(uop));
  }
  return highest;
}

void Machine::check_gemm(const Instruction& insn, const Indices& highest) const {
  check_index(kAcc, "micro-ops' dst or its dst factors",
              highest.dst + travel(insn, insn.dst_factor_out, insn.dst_factor_in));
  check_index(kInp, "micro-ops' src or its src factors",
              highest.src + travel(insn, insn.src_factor_out, insn.src_factor_in));
  check_index(kWgt, "micro-ops' wgt or its wgt factors",
              highest.wgt + travel(insn, insn.wgt_factor_out, insn.wgt_factor_in));
}

void Machine::gemm(Decoded& instruction, Watchdog& watchdog) {
  if (instruction.insn.reset) return sweep(instruction, watchdog);
  if (instruction.plan && instruction.epoch == epoch())
    return multiply(*instruction.plan, instruction.base, watchdog);
  check_and_run_gemm(instruction, watchdog);
}

[[gnu::noinline]] void Machine::check_and_run_gemm(Decoded& instruction, Watchdog& watchdog) {
  const Instruction& insn = instruction.insn;
  const Span<uint32_t> uops = uops_of(insn);
  const size_t most = planner_.max_uops();
  // The loops are checked before planning; a plan then knows its micro-ops' highest indices.
  check_gemm(insn, uops.size > most ? highest_indices(uops) : Indices{});
  const Loops loops{
      loop_of(insn.iter_out, {insn.dst_factor_out, insn.src_factor_out, insn.wgt_factor_out}),
      loop_of(insn.iter_in, {insn.dst_factor_in, insn.src_factor_in, insn.wgt_factor_in})};
  for (size_t done = 0; done < uops.size; done += most) {
    const size_t count = std::min(most, uops.size - done);
    const Indices base = lower_to_origin({&uops[done], count});
    const Plan* known = planner_.known({lowered_uops_.data(), count}, loops);
    if (!known) backlog_.finish();  // A new plan may take the place of the backlog's.
    const Plan& plan = known ? *known : planner_.plan({lowered_uops_.data(), count}, loops);
    check_gemm(insn, {base.dst + plan.highest.dst, base.src + plan.highest.src,
                      base.wgt + plan.highest.wgt});
    if (plan.steps == insn.steps())
      instruction.plan = &plan, instruction.base = base, instruction.epoch = epoch();
    repeat(plan, base, watchdog);
  }
}

// A program runs the same micro-ops at many places in the scratchpads, and one plan serves all.
// This fills `lowered_uops_` with them less their lowest indices, which it returns.
Indices Machine::lower_to_origin(Span<uint32_t> uops) {
  const auto fields = design_.uop;
  const auto lowest = [&](const Field& field) {
    const uint32_t in_place = uint32_t(uint64_t{field.mask} << field.shift);
    uint32_t least = in_place;
    for (const uint32_t uop : uops) least = std::min(least, uop & in_place);
    return least;
  };
  const uint32_t origin = lowest(fields.dst) | lowest(fields.src) | lowest(fields.wgt);
  if (lowered_uops_.size() < uops.size) lowered_uops_.resize(uops.size);
  std::transform(uops.begin(), uops.end(), lowered_uops_.begin(),
                 [origin](uint32_t uop) { return uop - origin; });
  return {fields.dst.get(origin), fields.src.get(origin), fields.wgt.get(origin)};
}

inline void Machine::multiply(const Plan& plan, const Indices& at, Watchdog& watchdog) {
  if (JoinedProduct::suits(plan)) {
    backlog_.add(plan, at);
  } else {
    backlog_.finish();
    path_.multiply(plan, at, wgt_.tiles());
  }
  watchdog.spend(plan.steps * lanes_ * design_.block);
}

void Machine::repeat(const Plan& plan, const Indices& base, Watchdog& watchdog) {
  const auto& [outer, inner] = plan.repeats;
  for (uint32_t o = 0; o < outer.extent; ++o) {
    for (uint32_t i = 0; i < inner.extent; ++i) {
      const Indices at{base.dst + o * outer.step.dst + i * inner.step.dst,
                       base.src + o * outer.step.src + i * inner.step.src,
                       base.wgt + o * outer.step.wgt + i * inner.step.wgt};
      multiply(plan, at, watchdog);
    }
  }
}

// A reset reads no operand but `dst`, and nor does an operation with an immediate.
Sweep Machine::checked_sweep(const Instruction& insn) {
  const Span<uint32_t> uops = uops_of(insn);
  const bool resets = insn.opcode != kAlu, use_imm = resets || insn.use_imm;
  if (sweep_uops_.size() < uops.size) sweep_uops_.resize(uops.size);
  Pair highest{};
  for (size_t u = 0; u < uops.size; ++u) {
    const Pair at = sweep_uops_[u] = {design_.uop.dst.get(uops[u]), design_.uop.src.get(uops[u])};
    highest = {std::max(highest.dst, at.dst), std::max(highest.src, at.src)};
  }
  check_index(kAcc, "micro-ops' dst or its dst factors",
              highest.dst + travel(insn, insn.dst_factor_out, insn.dst_factor_in));
  if (!use_imm)
    check_index(kAcc, "micro-ops' src or its src factors",
                highest.src + travel(insn, insn.src_factor_out, insn.src_factor_in));
  return {resets ? LaneOp::kZero : LaneOp(insn.alu_opcode),
          use_imm,
          insn.imm,
          {sweep_uops_.data(), uops.size},
          insn.iter_out,
          insn.iter_in,
          {},
          {insn.dst_factor_out, insn.src_factor_out},
          {insn.dst_factor_in, insn.src_factor_in}};
}

// A long sweep goes an iteration at a time, so that it can be interrupted.
void Machine::run_sweep(Sweep sweep, Watchdog& watchdog) {
  backlog_.finish();
  sweep.uops = path_.recorder.keep(sweep.uops);
  const auto run = [&](const Sweep& part, uint64_t work) {
    act(work, [this, part] { kernel_.sweep(acc_.data(), lanes_, part); });
    watchdog.spend(work);
  };
  const uint64_t values = sweep.uops.size * lanes_;
  if (const uint64_t all = values * sweep.iter_out * sweep.iter_in; all <= Watchdog::kPeriod)
    return run(sweep, all);
  Sweep part = sweep;
  part.iter_out = part.iter_in = 1;
  for (size_t o = 0; o < sweep.iter_out; ++o) {
    for (size_t i = 0; i < sweep.iter_in; ++i) {
      part.first = {o * sweep.factor_out.dst + i * sweep.factor_in.dst,
                    o * sweep.factor_out.src + i * sweep.factor_in.src};
      run(part, values);
    }
  }
}

[[gnu::noinline]] void Machine::sweep(Decoded& instruction, Watchdog& watchdog) {
  if (!instruction.pass || instruction.epoch != epoch()) {
    const Sweep checked = checked_sweep(instruction.insn);
    instruction.pass = as_pass(checked), instruction.epoch = epoch();
    if (!instruction.pass) return run_sweep(checked, watchdog);
  }
  backlog_.add(*instruction.pass);
  watchdog.spend(instruction.pass->count * lanes_);
}

void Machine::alu(Decoded& instruction, Watchdog& watchdog) {
  if (instruction.insn.alu_opcode >= kCompiledAluOps) return alu_by_meaning(instruction.insn);
  sweep(instruction, watchdog);
}

void Machine::read(Memory memory, int8_t* to) const {
  const size_t depth = design_.depth[memory], bytes = design_.element_bytes[memory];
  if (kMemoryRows[memory].extension) {
    std::memcpy(to, extensions_->bytes(memory).data(), depth * bytes);
  } else if (memory == kUop) {
    std::memcpy(to, uop_.data(), depth * bytes);
  } else if (memory == kAcc) {
    std::memcpy(to, acc_.data(), depth * bytes);
  } else if (memory == kWgt) {
    for (size_t index = 0; index < depth; ++index)
      std::memcpy(to + index * bytes, wgt_.tiles()[index], bytes);
  } else if (memory == kInp) {
    for (size_t value = 0; value < depth * bytes; ++value)
      to[value] = int8_t(uint8_t(inp_.data()[value * kernel_.inp_bytes]) - kernel_.inp_offset);
  } else {
    kernel_.store_out(to, acc_.data(), {1, depth * bytes, 0, 0});
  }
}

}  // namespace vtasim::fsim
