#include "vtasim/check/accesses.h"

#include "vtasim/check/write_distance.h"

namespace vtasim::check {
namespace {

constexpr size_t kRunsKept = 8;

Memory scratchpad_of(uint32_t memory) { return kMemoryRows[memory].scratchpad; }
Unit writer_of(Memory memory) { return kMemoryRows[memory].loader; }
bool fits_five_bits(int32_t amount) { return amount >= -16 && amount <= 15; }

// The DRAM bytes from a transfer's first to its last.
Run span(const Design& design, const Instruction& insn, Memory memory) {
  const uint64_t size = design.element_bytes[memory], first = insn.dram_base;
  return {first * size, (first + uint64_t{insn.y_size - 1} * insn.x_stride + insn.x_size) * size};
}

// Calls `visit(scratchpad element, DRAM element)` for each element that a LOAD copies.
template <class Visit>
void for_each_copied(const Instruction& insn, Visit visit) {
  for (uint64_t y = 0; y < insn.y_size; y++) {
    const uint64_t row = insn.sram_base + (insn.y_pad_0 + y) * insn.padded_width() + insn.x_pad_0;
    for (uint64_t x = 0; x < insn.x_size; x++)
      visit(row + x, insn.dram_base + y * insn.x_stride + x);
  }
}

}  // namespace

Accesses::Accesses(const Design& design, const uint8_t* instructions, size_t count,
                   std::vector<Buffer> buffers, bool pynq, size_t limit)
    : design_(design),
      instructions_(instructions),
      buffers_(std::move(buffers)),
      pynq_(pynq),
      limit_(limit),
      micro_ops_(design.depth[kUop]),
      unknown_micro_ops_(0, design.depth[kUop]),
      stale_out_(0, design.depth[kAcc]),
      unsafe_shift_(0, design.depth[kAcc]) {
  for (int memory = 0; memory < kMemoryTypes; memory++) {
    if (scratchpad_of(memory) != memory || !design.has_memory(memory)) continue;
    scratchpad_[memory] = {{0, design.depth[memory]}, {0, design.depth[memory]}};
  }
  const uint64_t granule = design.element_bytes[kOut];
  for (size_t index = 0; index < count; index++) {
    const Instruction insn = decode(design, Bits::at(instructions, index));
    shifts_by_tensor_ |= pynq && insn.opcode == kAlu && insn.alu_opcode == kShr && !insn.use_imm;
    if (insn.opcode != kStore || !insn.x_size || !insn.y_size) continue;
    Buffer* buffer = owner(insn, kOut);
    if (!buffer || buffer->written) continue;
    for (Shadow* shadow : {&buffer->written, &buffer->read_by[0], &buffer->read_by[1]}) {
      *shadow = Shadow(buffer->address / granule, buffer->end / granule + 1);
    }
  }
}

void Accesses::visit(uint32_t index, Unit unit, const Clock& clock) {
  now_ = index + 1, unit_ = unit, clock_ = clock;
  if (finish_ && unit == kComputeUnit) report("after-finish", kDram, {}, finish_);
  const Instruction insn = decode(design_, Bits::at(instructions_, index));
  if (!design_.has_opcode(insn.opcode)) return give_up("unknown-opcode");
  if (pynq_ && uses_extension(design_, insn)) report("pynq-extension");
  switch (insn.opcode) {
    case kLoad: return load(insn);
    case kStore: return store(insn);
    case kFinish: return finish();
    case kRows: return rows(insn);
    default: return compute(insn);
  }
}

void Accesses::finish() {
  if (finish_) return;
  finish_ = now_;
  stores_before_finish_ = clock_[kStoreUnit];
}

void Accesses::conclude() {
  now_ = finish_;
  if (!finish_) return report("no-finish");
  if (last_store_ <= stores_before_finish_) return;
  const Instruction insn = decode(design_, Bits::at(instructions_, last_store_ - 1));
  dram_.assign(insn.dram_base, insn.x_size).repeat(insn.y_size, insn.x_stride);
  report("early-finish", kDram, dram_, last_store_, design_.element_bytes[kOut]);
}

void Accesses::load(const Instruction& insn) {
  const bool known_type = design_.can_load(insn.memory_type);
  if (pynq_ && known_type) check_load_on_pynq(insn);
  if (!insn.x_size) return;
  if (!known_type) return give_up("unknown-memory");
  if (!is_valid_load(design_, insn)) return give_up("unexpected-pads");
  if (!insn.padded_height()) return;
  const Memory memory = scratchpad_of(insn.memory_type);
  if (!fits(memory, block_.assign(insn.sram_base, insn.padded_height() * insn.padded_width())))
    return;
  const Buffer* source = insn.y_size ? access_dram(insn, Memory(insn.memory_type)) : nullptr;
  write(memory, block_);
  if (memory == kUop) load_micro_ops(insn, source);
  if (memory == kAcc && pynq_) load_accumulators(insn, source);
}

void Accesses::load_micro_ops(const Instruction& insn, const Buffer* source) {
  std::fill_n(&micro_ops_[insn.sram_base], block_.size(), 0);
  unknown_micro_ops_.mark(block_, 0);
  for_each_copied(insn, [&](uint64_t slot, uint64_t element) {
    constexpr size_t kSize = sizeof(uint32_t);
    if (const uint8_t* bytes = source ? known_bytes(*source, element * kSize, kSize) : nullptr) {
      std::memcpy(&micro_ops_[slot], bytes, kSize);
    } else {
      unknown_micro_ops_.mark(dst_.assign(slot, 1), now_);
    }
  });
}

void Accesses::load_accumulators(const Instruction& insn, const Buffer* source) {
  stale_out_.mark(block_, now_);
  if (!shifts_by_tensor_) return;
  unsafe_shift_.mark(block_, now_);
  if (!source || insn.memory_type != kAcc) return;
  const uint64_t size = design_.element_bytes[kAcc];
  for_each_copied(insn, [&](uint64_t slot, uint64_t element) {
    const uint8_t* bytes = known_bytes(*source, element * size, size);
    if (!bytes) return;
    for (uint64_t offset = 0; offset < size; offset += sizeof(int32_t)) {
      int32_t lane;
      std::memcpy(&lane, bytes + offset, sizeof lane);
      if (!fits_five_bits(lane)) return;
    }
    unsafe_shift_.mark(dst_.assign(slot, 1), 0);
  });
}

void Accesses::check_load_on_pynq(const Instruction& insn) {
  const Memory memory = scratchpad_of(insn.memory_type);
  const uint64_t area = insn.padded_height() * insn.padded_width();
  auto flag = [&](const char* code, uint64_t elements) {
    if (elements) report(code, memory, block_.assign(insn.sram_base, elements));
  };
  if (!insn.x_size) return flag("pynq-empty-load", memory == kInp ? area : 0);
  if (insn.memory_type == kAcc8Bit) return flag("pynq-acc-8bit", area);
  if (memory == kUop && insn.y_size != 1) return flag("pynq-uop-rows", area ? area : insn.x_size);
  if (memory != kInp && insn.has_pads()) flag("pynq-pads", area);
}

void Accesses::store(const Instruction& insn) {
  if (!insn.x_size) return;
  if (insn.memory_type != kOut) return report("unknown-memory");
  if (!insn.y_size) return;
  if (!fits(kAcc, block_.assign(insn.sram_base, uint64_t{insn.y_size} * insn.x_size))) return;
  read(kAcc, block_);
  for_each_stage(insn, [&](const Stage& stage) {
    if (fits(stage.reads, src_.assign(stage.first, stage.count))) read(stage.reads, src_);
  });
  if (access_dram(insn, kOut)) last_store_ = now_;
  if (const Stamp writer = pynq_ ? stale_out_.latest(block_) : 0) {
    report("pynq-stale-out", kAcc, stale_out_.where(block_, writer), writer);
  }
}

void Accesses::compute(const Instruction& insn) {
  if (!insn.steps()) return;
  if (!design_.alu_rows[insn.alu_opcode].known) return give_up("unknown-alu-opcode");
  if (!fits(kUop, block_.assign(insn.uop_bgn, insn.micro_ops()))) return;
  if (!read(kUop, block_)) return void(writes_missed_ = true);
  if (const Stamp loader = unknown_micro_ops_.latest(block_)) {
    return give_up("unknown-micro-ops", kUop, unknown_micro_ops_.where(block_, loader), loader);
  }

  auto trace = [&](Footprint& footprint, Memory memory, const Field& field, uint32_t out,
                   uint32_t in, uint32_t span) {
    footprint.gather(insn.micro_ops(),
                     [&](size_t i) { return field.get(micro_ops_[insn.uop_bgn + i]); });
    // Beyond the scratchpad a footprint has no bound on its size, so only its last address is told.
    const uint64_t last = std::prev(footprint.end())->second - 1 + (span - 1) +
                          uint64_t{insn.iter_out - 1} * out + uint64_t{insn.iter_in - 1} * in;
    if (last >= design_.depth[memory]) return fits(memory, footprint.assign(last, 1));
    footprint.repeat(span, 1).repeat(insn.iter_in, in).repeat(insn.iter_out, out);
    return true;
  };
  const StepReads reads = step_reads(insn);
  const bool has_src = reads.src != kNoMemory, has_wgt = reads.wgt != kNoMemory;
  const auto& uop = design_.uop;
  if (!trace(dst_, kAcc, uop.dst, insn.dst_factor_out, insn.dst_factor_in, 1)) return;
  if (has_src &&
      !trace(src_, reads.src, uop.src, insn.src_factor_out, insn.src_factor_in, reads.src_span))
    return;
  if (has_wgt && !trace(wgt_, reads.wgt, uop.wgt, insn.wgt_factor_out, insn.wgt_factor_in, 1))
    return;
  if (has_src) read(reads.src, src_);
  if (has_wgt) read(reads.wgt, wgt_);
  if (reads.dst) read(kAcc, dst_);
  write(kAcc, dst_);
  if (pynq_) check_compute_on_pynq(insn, has_src);
}

void Accesses::rows(const Instruction& insn) {
  if (!is_valid_rows(insn)) return give_up("invalid-rows");
  if (!insn.row_elements()) return;
  const RowParts parts(insn);
  const auto of = [&](const RowParts::Part& part) -> const Footprint& {
    return block_.assign(part.first, part.count);
  };
  for (const RowParts::Part& part : {parts.lines, parts.operands, parts.results})
    if (part.count && !fits(kAcc, of(part))) return;
  if (const RowParts::Part shared = parts.overlap(); shared.count)
    return give_up("overlapping-rows", kAcc, of(shared));
  read(kAcc, of(parts.lines));
  if (parts.operands.count) read(kAcc, of(parts.operands));
  if (parts.results.count && insn.accumulate) read(kAcc, of(parts.results));
  if (insn.map == kMapCurve) read(kTable, of({0, 1}));
  if (insn.map != kMapKeep) write(kAcc, of(parts.lines));
  if (parts.results.count) write(kAcc, of(parts.results));
}

void Accesses::check_compute_on_pynq(const Instruction& insn, bool reads_source) {
  const bool is_alu = insn.opcode == kAlu, resets = !is_alu && insn.reset;
  stale_out_.mark(dst_, resets ? now_ : 0);
  if (shifts_by_tensor_) unsafe_shift_.mark(dst_, resets ? 0 : now_);
  if (is_alu && !design_.alu_rows[insn.alu_opcode].published) report("pynq-alu", kAcc, dst_);
  if (is_alu && insn.alu_opcode == kShr) {
    if (insn.use_imm) {
      if (!fits_five_bits(insn.imm)) report("pynq-shift", kAcc, dst_);
    } else if (const Stamp writer = unsafe_shift_.latest(src_)) {
      report("pynq-tensor-shift", kAcc, unsafe_shift_.where(src_, writer), writer);
    }
  }
  const bool reads_written = is_alu && reads_source && src_.overlaps(dst_);
  if (auto found = touched_too_soon(design_, insn, &micro_ops_[insn.uop_bgn], reads_written)) {
    report("pynq-write-distance", kAcc, block_.assign(*found, 1));
  }
}

Buffer* Accesses::owner(const Instruction& insn, Memory memory) {
  const Run bytes = span(design_, insn, memory);
  auto after =
      std::upper_bound(buffers_.begin(), buffers_.end(), bytes.first,
                       [](uint64_t at, const Buffer& buffer) { return at < buffer.address; });
  return after != buffers_.begin() && bytes.second <= after[-1].end ? &after[-1] : nullptr;
}

Buffer* Accesses::access_dram(const Instruction& insn, Memory memory) {
  Buffer* buffer = owner(insn, memory);
  if (!buffer) {
    const Run bytes = span(design_, insn, memory);
    report("outside-dram", kDram, dram_.assign(bytes.first, bytes.second - bytes.first));
  }
  if (!buffer || !buffer->written) return buffer;

  // A STORE writes whole granules, so to share a granule with one is to share a byte with it.
  const uint64_t size = design_.element_bytes[memory], granule = design_.element_bytes[kOut];
  dram_.clear();
  for (uint64_t y = 0; y < insn.y_size; y++) {
    const uint64_t first = (insn.dram_base + y * insn.x_stride) * size;
    dram_.append({first / granule, (first + insn.x_size * size - 1) / granule + 1});
  }
  if (unit_ == kStoreUnit) {
    for (Unit reader : {kLoadUnit, kComputeUnit}) {
      require_order("overwrites-unread", kDram, dram_, buffer->read_by[reader], reader);
    }
    buffer->written.mark(dram_, now_);
  } else {
    require_order("reads-unfinished", kDram, dram_, buffer->written, kStoreUnit);
    buffer->read_by[unit_].mark(dram_, now_);
  }
  return buffer;
}

const uint8_t* Accesses::known_bytes(const Buffer& buffer, uint64_t address, uint64_t size) const {
  if (!buffer.data) return nullptr;
  const uint64_t granule = design_.element_bytes[kOut];
  for (uint64_t at = address / granule; buffer.written && at * granule < address + size; at++) {
    if (buffer.written[at]) return nullptr;
  }
  return buffer.data + (address - buffer.address);
}

// `footprint` is a single run.
bool Accesses::fits(Memory memory, const Footprint& footprint) {
  const auto [first, end] = *footprint.begin();
  if (end <= design_.depth[memory]) return true;
  Footprint beyond;
  beyond.append({std::max<uint64_t>(first, design_.depth[memory]), end});
  give_up("outside-scratchpad", memory, beyond);
  return false;
}

// Returns whether all of it had been written.
bool Accesses::read(Memory memory, const Footprint& footprint) {
  Scratchpad& pad = scratchpad_[memory];
  const Footprint unwritten = pad.written.where(footprint, 0);
  if (!unwritten.empty() && !writes_missed_) report("unwritten", memory, unwritten);
  if (unit_ != writer_of(memory)) {
    require_order("reads-unfinished", memory, footprint, pad.written, writer_of(memory));
    pad.read.mark(footprint, now_);
  }
  return unwritten.empty();
}

void Accesses::write(Memory memory, const Footprint& footprint) {
  Scratchpad& pad = scratchpad_[memory];
  if (memory != kUop)
    require_order("overwrites-unread", memory, footprint, pad.read, Unit(unit_ + 1));
  pad.written.mark(footprint, now_);
}

// Ordering the latest of a unit's accesses orders them all, so only that one is reported.
void Accesses::require_order(const char* code, int memory, const Footprint& footprint,
                             const Shadow& earlier, Unit unit) {
  const Stamp latest = earlier.latest(footprint);
  if (latest <= clock_[unit]) return;
  const uint64_t scale = memory == kDram ? design_.element_bytes[kOut] : 1;
  report(code, memory, earlier.where(footprint, latest), latest, scale);
}

void Accesses::report(const char* code, int memory, const Footprint& footprint, Stamp other,
                      uint64_t scale) {
  if (++totals[code] > limit_) return;
  Fault fault{code, int64_t{now_} - 1, int64_t{other} - 1, memory, {}, footprint.size() * scale};
  for (const Run& run : footprint) {
    if (fault.runs.size() < kRunsKept)
      fault.runs.push_back({run.first * scale, run.second * scale});
  }
  faults.push_back(std::move(fault));
}

// The instruction's writes go unrecorded, so later reads cannot be called unwritten.
void Accesses::give_up(const char* code, int memory, const Footprint& footprint, Stamp other) {
  report(code, memory, footprint, other);
  writes_missed_ = true;
}

}  // namespace vtasim::check
