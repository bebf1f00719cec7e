// Decoding instructions in C++. Bit positions come from the Python field table at run time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>

#include "vtasim/_native/table.h"

namespace vtasim {

constexpr size_t kInstructionBytes = 16;

// One instruction as it lies in memory.
struct Bits {
  uint64_t word[2];

  static Bits at(const uint8_t* instructions, size_t index) {
    Bits bits;
    std::memcpy(&bits, instructions + index * kInstructionBytes, kInstructionBytes);
    return bits;
  }
};

struct Field {
  uint8_t word = 0, shift = 0;
  uint32_t mask = 0;

  uint32_t get(const Bits& bits) const { return uint32_t(bits.word[word] >> shift) & mask; }
  uint32_t get(uint32_t micro_op) const { return uint32_t(uint64_t{micro_op} >> shift) & mask; }
  int32_t get_signed(const Bits& bits) const {
    const uint32_t sign = mask - (mask >> 1);
    return int32_t((get(bits) ^ sign) - sign);
  }
  void set(Bits& bits, uint32_t value) const {
    bits.word[word] &= ~(uint64_t{mask} << shift);
    bits.word[word] |= uint64_t{value & mask} << shift;
  }
};

// An operation that the design lacks keeps these values.
struct AluRow {
  bool known = false, published = false;
  uint8_t slots = 1, immediate_slots = 1;
};

struct Design {
  // The flat table that `vtasim._native.design_table` builds, e.g. "gemm.iter_in.offset".
  using Table = std::map<std::string, int64_t>;

  uint32_t batch, block;
  uint32_t extensions;  // A bit for each that programs for this design declare.
  uint32_t depth[kMemoryTypes];
  uint32_t element_bytes[kMemoryTypes];  // In DRAM.
  AluRow alu_rows[1 << kAluOpcodeBits];

#define VTASIM_DECLARE(name) Field name;
  struct { VTASIM_COMMON_FIELDS(VTASIM_DECLARE) } common;
  struct { VTASIM_MEMORY_FIELDS(VTASIM_DECLARE) } memory;
  struct { VTASIM_GEMM_FIELDS(VTASIM_DECLARE) } gemm;
  struct { VTASIM_ALU_FIELDS(VTASIM_DECLARE) } alu;
  struct { VTASIM_ROWS_FIELDS(VTASIM_DECLARE) } rows;
  struct { VTASIM_UOP_FIELDS(VTASIM_DECLARE) } uop;
#undef VTASIM_DECLARE
  // The field of an extension that is not declared has no bits.
#define VTASIM_DECLARE(kind, code, name) Field name;
  struct { VTASIM_EXTRA_FIELDS(VTASIM_DECLARE) } extra;
#undef VTASIM_DECLARE

  explicit Design(const Table& table)
      : batch(table.at("batch")), block(table.at("block")), extensions(table.at("extensions")) {
    for (int type = 0; type < kMemoryTypes; type++) {
      depth[type] = table.at("depth." + std::to_string(type));
      element_bytes[type] = table.at("element_bytes." + std::to_string(type));
    }
    for (int code = 0; code < 1 << kAluOpcodeBits; code++) {
      const std::string row = "alu_row." + std::to_string(code);
      if (!table.count(row + ".slots")) continue;
      alu_rows[code] = {true, table.at(row + ".published") != 0, uint8_t(table.at(row + ".slots")),
                        uint8_t(table.at(row + ".immediate_slots"))};
    }
    auto field = [&](const std::string& key) {
      int64_t offset = table.at(key + ".offset"), width = table.at(key + ".width");
      if (width == 0) return Field{};
      return Field{uint8_t(offset / 64), uint8_t(offset % 64), uint32_t((1ull << width) - 1)};
    };
#define VTASIM_READ(name) kind.name = field(prefix + #name);
#define VTASIM_READ_KIND(member, FIELDS) \
  { auto& kind = member; const std::string prefix = #member "."; FIELDS(VTASIM_READ) }
    VTASIM_READ_KIND(common, VTASIM_COMMON_FIELDS)
    VTASIM_READ_KIND(memory, VTASIM_MEMORY_FIELDS)
    VTASIM_READ_KIND(gemm, VTASIM_GEMM_FIELDS)
    VTASIM_READ_KIND(alu, VTASIM_ALU_FIELDS)
    VTASIM_READ_KIND(rows, VTASIM_ROWS_FIELDS)
    VTASIM_READ_KIND(uop, VTASIM_UOP_FIELDS)
#undef VTASIM_READ_KIND
#undef VTASIM_READ
#define VTASIM_READ(kind, code, name) \
  if (table.count(#kind "." #name ".width")) extra.name = field(#kind "." #name);
    VTASIM_EXTRA_FIELDS(VTASIM_READ)
#undef VTASIM_READ
  }

  bool has_opcode(uint32_t opcode) const {
    return opcode < kOpcodes && !(kOpcodeRows[opcode].extension & ~extensions);
  }
  bool has_memory(uint32_t type) const {
    return type < kMemoryTypes && !(kMemoryRows[type].extension & ~extensions);
  }
  bool can_load(uint32_t type) const { return has_memory(type) && kMemoryRows[type].loader != kNoUnit; }

  // The oldest encoding has no room for OUT's number, so there every STORE means OUT.
  bool stores_have_no_type() const { return memory.memory_type.mask < kOut; }
};

// Every field of any instruction; those that its opcode lacks are zero. Nothing is validated.
struct Instruction {
#define VTASIM_DECLARE(name) uint32_t name = 0;
  VTASIM_UNSIGNED_FIELDS(VTASIM_DECLARE)
#undef VTASIM_DECLARE
#define VTASIM_DECLARE(name) int32_t name = 0;
  VTASIM_SIGNED_FIELDS(VTASIM_DECLARE)
#undef VTASIM_DECLARE

  bool has_pads() const { return y_pad_0 || y_pad_1 || x_pad_0 || x_pad_1; }
  uint64_t padded_width() const { return uint64_t{x_pad_0} + x_size + x_pad_1; }
  uint64_t padded_height() const { return uint64_t{y_pad_0} + y_size + y_pad_1; }
  uint32_t micro_ops() const { return uop_end > uop_bgn ? uop_end - uop_bgn : 0; }
  uint64_t steps() const { return uint64_t{micro_ops()} * iter_out * iter_in; }
  uint64_t row_elements() const { return uint64_t{lines} * length; }
};

// Whatever no other unit claims goes to compute, which faults on what it does not know.
inline Unit unit_of(uint32_t opcode, uint32_t memory_type) {
  if (opcode >= kOpcodes) return kComputeUnit;
  const Unit unit = opcode == kLoad ? kMemoryRows[memory_type].loader : kOpcodeRows[opcode].unit;
  return unit == kNoUnit ? kComputeUnit : unit;
}

inline Unit unit_of(const Instruction& insn) { return unit_of(insn.opcode, insn.memory_type); }

inline Unit unit_of(const Design& design, const Bits& bits) {
  return unit_of(design.common.opcode.get(bits), design.memory.memory_type.get(bits));
}

inline Instruction decode(const Design& design, const Bits& bits) {
  Instruction insn;
#define VTASIM_GET(name) insn.name = kind.name.get(bits);
  { const auto& kind = design.common; VTASIM_COMMON_FIELDS(VTASIM_GET) }
  if (!design.has_opcode(insn.opcode)) return insn;
  const Kind format = kOpcodeRows[insn.opcode].kind;
  if (format == kMemoryKind || format == kStoreKind) {
    const auto& kind = design.memory;
    VTASIM_MEMORY_FIELDS(VTASIM_GET)
    if (insn.opcode == kStore && design.stores_have_no_type()) insn.memory_type = kOut;
  } else if (format == kGemmKind) {
    const auto& kind = design.gemm;
    VTASIM_GEMM_FIELDS(VTASIM_GET)
  } else if (format == kAluKind) {
    const auto& kind = design.alu;
    VTASIM_ALU_FIELDS(VTASIM_GET)
    insn.imm = kind.imm.get_signed(bits);
  } else if (format == kRowsKind) {
    const auto& kind = design.rows;
    VTASIM_ROWS_FIELDS(VTASIM_GET)
    insn.imm = kind.imm.get_signed(bits);
  }
#undef VTASIM_GET
  if (!design.extensions) return insn;
#define VTASIM_GET(kind, code, name) if (format == code) insn.name = design.extra.name.get(bits);
  VTASIM_EXTRA_FIELDS(VTASIM_GET)
#undef VTASIM_GET
  insn.pad_value = insn.memory_type == kInp ? int8_t(insn.pad_value) : 0;
  if (insn.memory_type != kWgt) insn.transpose = 0;
  if (!insn.requantise) insn.wide = 0;
  if (!insn.wide) insn.high = 0;
  return insn;
}

// Whether a LOAD has a memory type that it can move, with pads only if that type takes them.
inline bool is_valid_load(const Design& design, const Instruction& insn) {
  return design.can_load(insn.memory_type) && (kMemoryRows[insn.memory_type].pads || !insn.has_pads());
}

// Whether a ROWS has known codes, and a map and a reduction that go together.
inline bool is_valid_rows(const Instruction& insn) {
  return insn.map < kRowMaps && insn.reduce < kRowReduces && insn.source < kRowSources &&
         (insn.reduce != kReduceLength || insn.map == kMapKeep || insn.map == kMapAdd);
}

// The accumulators of a valid ROWS that has elements. A part that it does not use has none.
struct RowParts {
  struct Part {
    uint64_t first, count;
    uint64_t end() const { return count ? first + count : 0; }
    Part shared_with(const Part& other) const {
      const uint64_t from = std::max(first, other.first), to = std::min(end(), other.end());
      return {from, to > from ? to - from : 0};
    }
  } lines, operands, results;

  explicit RowParts(const Instruction& insn)
      : lines{insn.base, insn.row_elements()},
        operands{insn.operand, insn.source == kSourceEach ? insn.lines : 1},
        results{insn.result, insn.reduce == kReduceNone ? 0 : insn.lines} {
    if (insn.map == kMapKeep || insn.source == kSourceNone) operands.count = 0;
  }

  bool fit(uint64_t depth) const {
    return lines.end() <= depth && operands.end() <= depth && results.end() <= depth;
  }
  // Some accumulators that two of the parts share, if any do.
  Part overlap() const {
    for (const Part& shared : {lines.shared_with(operands), lines.shared_with(results)})
      if (shared.count) return shared;
    return operands.shared_with(results);
  }
  bool are_apart() const { return !overlap().count; }
};

// What each step of a loop reads from the scratchpads. It always writes ACC[dst].
struct StepReads {
  Memory src, wgt;
  uint32_t src_span;
  bool dst;
};

inline StepReads step_reads(const Instruction& insn) {
  const OpcodeRow& row = kOpcodeRows[insn.opcode];
  if (row.kind == kGemmKind && insn.reset) return {kNoMemory, kNoMemory, 0, false};
  return {insn.use_imm ? kNoMemory : row.src, row.wgt, row.src_span, !insn.fresh};
}

// Our RTL's cycles for each step of a loop.
inline uint32_t slots_per_step(const Design& design, const Instruction& insn) {
  if (insn.opcode != kAlu) return 1;
  const AluRow& row = design.alu_rows[insn.alu_opcode];
  return insn.use_imm ? row.immediate_slots : row.slots;
}

// Something that a STORE does to its bytes: the elements that it reads, and the cycles it adds.
struct Stage {
  Memory reads;
  uint64_t first, count;
  int64_t latency;
};

// The STORE must have rows.
template <class Visit>
void for_each_stage(const Instruction& insn, Visit visit) {
#define VTASIM_VISIT(flag, memory, latency, base, step) \
  if (insn.flag) visit(Stage{memory, base, 1 + uint64_t{step} * (insn.y_size - 1), latency});
  VTASIM_STORE_STAGES(VTASIM_VISIT)
#undef VTASIM_VISIT
}

inline bool uses_extension(const Design& design, const Instruction& insn) {
  if (!design.extensions || !design.has_opcode(insn.opcode)) return false;
#define VTASIM_TEST(kind, code, name) if (insn.name) return true;
  VTASIM_EXTRA_FIELDS(VTASIM_TEST)
#undef VTASIM_TEST
  return kOpcodeRows[insn.opcode].extension ||
         (insn.opcode == kLoad && kMemoryRows[insn.memory_type].extension);
}

}  // namespace vtasim
