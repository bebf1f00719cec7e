// The token pass. Every token goes from an earlier instruction to a later one, so the result
// cannot deadlock, however short the command queues are.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <stdexcept>
#include <vector>

#include "vtasim/_native/bindings.h"
#include "vtasim/compiler/last_access.h"

namespace vtasim::compiler {
namespace {

using Constants = std::vector<std::pair<uint64_t, Bytes>>;

// For each unit, the latest of its instructions that is known, or needed, to be complete.
using Clock = std::array<int32_t, kUnits>;
constexpr Clock kNothing = {kNever, kNever, kNever};

// Appends instructions, and the tokens that order each after those it depends on.
class Sequencer {
 public:
  explicit Sequencer(const Design& design) : design_(design) { known_.fill(kNothing); }

  int32_t append(Bits bits, Unit unit, Clock needs) {
    // Load and store are not neighbours: an empty compute instruction passes the token on.
    Unit opposite = Unit(kStoreUnit - unit);
    if (unit != kComputeUnit && needs[opposite] > known_[unit][opposite]) {
      Clock relayed = kNothing;
      relayed[opposite] = needs[opposite];
      needs[kComputeUnit] = append(Bits{}, kComputeUnit, relayed);
    }
    const auto& common = design_.common;
    for (const Field& token : {common.pop_prev, common.pop_next, common.push_prev, common.push_next})
      token.set(bits, 0);
    int32_t index = program.size();
    program.push_back(bits);
    for (int sender : {unit - 1, unit + 1})
      if (sender >= 0 && sender < kUnits && needs[sender] > known_[unit][sender])
        connect(Unit(sender), needs[sender], unit, index);
    known_[unit][unit] = index;
    clocks_.push_back(known_[unit]);
    return index;
  }

  void reserve(size_t count) { program.reserve(count), clocks_.reserve(count); }

  Clock everything() const { return {known_[0][0], known_[1][1], known_[2][2]}; }

  std::vector<Bits> program;

 private:
  void connect(Unit sender, int32_t push, Unit receiver, int32_t pop) {
    // A sender that is far ahead would fill the token queue and block: wait for all of it instead.
    std::vector<int32_t>& pops = pops_[sender][receiver];
    constexpr size_t kInFlight = kTokenQueueDepth / 2;
    if (pops.size() >= kInFlight && pops[pops.size() - kInFlight] > push) push = known_[sender][sender];
    pops.push_back(pop);
    const auto& common = design_.common;
    (sender < receiver ? common.push_next : common.push_prev).set(program[push], 1);
    (sender < receiver ? common.pop_prev : common.pop_next).set(program[pop], 1);
    for (int unit = 0; unit < kUnits; unit++)
      known_[receiver][unit] = std::max(known_[receiver][unit], clocks_[push][unit]);
  }

  const Design& design_;
  std::array<Clock, kUnits> known_;
  std::vector<Clock> clocks_;
  std::vector<int32_t> pops_[kUnits][kUnits];
};

// What one instruction touches that another unit can also reach.
struct Footprint {
  struct Part {
    Memory memory;
    Range range;
  };

  Part parts[3];  // The accumulator, and two that a step or a STORE's stages read.
  int count = 0;
  Range dram;

  void add(Memory memory, Range range) { parts[count++] = {memory, range}; }
};

class TokenPass {
 public:
  TokenPass(const Design& design, const Constants& constants)
      : design_(design), constants_(constants), micro_ops_(design.depth[kUop]), out_(design) {}

  std::vector<Bits> run(const uint8_t* instructions, size_t count) {
    const Range shared = loaded_and_stored(instructions, count);
    out_.reserve(count + 1);
    bool finished = false;
    for (index_ = 0; index_ < count; index_++) {
      if (finished) fail("comes after FINISH; move the FINISH to the end");
      Bits bits = Bits::at(instructions, index_);
      Instruction insn = decode(design_, bits);
      finished = insn.opcode == kFinish;
      if (finished) continue;
      Footprint touched = footprint(insn);
      if (touched.dram.end <= shared.begin || shared.end <= touched.dram.begin) touched.dram = {};
      schedule(bits, unit_of(insn), touched);
    }
    Bits finish{};
    design_.common.opcode.set(finish, kFinish);
    out_.append(finish, kComputeUnit, out_.everything());
    return std::move(out_.program);
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    throw std::invalid_argument("instruction " + std::to_string(index_) + " " + cause);
  }

  // Of the two units that share a memory, one only writes and the other only reads. So any
  // overlap between units is a dependence, except between two units that both read DRAM.
  void schedule(Bits bits, Unit unit, const Footprint& touched) {
    Clock needs = kNothing;
    for (int other = 0; other < kUnits; other++) {
      if (other == unit) continue;
      const History& history = history_[other];
      for (int part = 0; part < touched.count; part++) {
        const auto& [memory, range] = touched.parts[part];
        needs[other] = std::max(needs[other], history.scratchpads[memory].latest(range));
      }
      if (unit == kStoreUnit || other == kStoreUnit)
        needs[other] = std::max(needs[other], history.dram.latest(touched.dram));
    }
    int32_t index = out_.append(bits, unit, needs);
    History& own = history_[unit];
    for (int part = 0; part < touched.count; part++)
      own.scratchpads[touched.parts[part].memory].record(touched.parts[part].range, index);
    own.dram.record(touched.dram, index);
  }

  // The hull of what is stored, unless nothing is loaded from there. Only that needs a history.
  Range loaded_and_stored(const uint8_t* instructions, size_t count) const {
    Range stored{UINT64_MAX, 0};
    for (uint32_t opcode : {kStore, kLoad})
      for (size_t index = 0; index < count; index++) {
        Bits bits = Bits::at(instructions, index);
        if (design_.common.opcode.get(bits) != opcode) continue;
        Range range = dram_range(decode(design_, bits));
        if (range.empty()) continue;
        if (opcode == kStore)
          stored = {std::min(stored.begin, range.begin), std::max(stored.end, range.end)};
        else if (range.begin < stored.end && stored.begin < range.end)
          return stored;
      }
    return {};
  }

  Range dram_range(const Instruction& insn) const {
    uint32_t type = insn.opcode == kStore ? uint32_t{kOut} : insn.memory_type;
    if (!insn.x_size || !insn.y_size || !design_.has_memory(type)) return {};
    uint64_t size = design_.element_bytes[type];
    uint64_t elements = uint64_t{insn.y_size - 1} * insn.x_stride + insn.x_size;
    return {insn.dram_base * size, (insn.dram_base + elements) * size};
  }

  Footprint footprint(const Instruction& insn) {
    if (!design_.has_opcode(insn.opcode)) fail("has an unknown opcode");
    if (insn.opcode == kRows) return rows_footprint(insn);
    if (insn.opcode != kLoad && insn.opcode != kStore) return step_footprint(insn);
    Footprint touched;
    touched.dram = dram_range(insn);
    if (insn.opcode == kStore) {
      if (touched.dram.empty()) return touched;
      touched.add(kAcc, {insn.sram_base, insn.sram_base + uint64_t{insn.y_size} * insn.x_size});
      for_each_stage(insn, [&](const Stage& stage) {
        touched.add(stage.reads, {stage.first, stage.first + stage.count});
      });
      return touched;
    }
    Range cells{insn.sram_base, insn.sram_base + insn.padded_width() * insn.padded_height()};
    if (insn.memory_type != kUop) touched.add(kMemoryRows[insn.memory_type].scratchpad, cells);
    else if (insn.x_size) load_micro_ops(insn, cells, touched.dram);
    return touched;
  }

  void load_micro_ops(const Instruction& insn, Range cells, Range dram) {
    if (cells.end > micro_ops_.size()) fail("loads past the end of the micro-op scratchpad");
    std::fill(micro_ops_.begin() + cells.begin, micro_ops_.begin() + cells.end, 0);
    if (dram.empty()) return;
    for (const auto& [address, data] : constants_) {
      if (dram.begin < address || dram.end > address + data.size()) continue;
      for (uint64_t row = 0; row < insn.y_size; row++) {
        uint64_t cell = cells.begin + (insn.y_pad_0 + row) * insn.padded_width() + insn.x_pad_0;
        const uint8_t* source = data.data() + (dram.begin - address) + row * insn.x_stride * 4;
        std::memcpy(&micro_ops_[cell], source, insn.x_size * 4);
      }
      return;
    }
    fail("loads micro-ops that no buffer's data holds; give that buffer its data");
  }

  // Only compute writes ACC and TABLE, so its own reads of them order nothing.
  static Footprint rows_footprint(const Instruction& insn) {
    Footprint touched;
    if (!insn.row_elements()) return touched;
    const RowParts parts(insn);
    if (insn.map != kMapKeep) touched.add(kAcc, {parts.lines.first, parts.lines.end()});
    if (parts.results.count) touched.add(kAcc, {parts.results.first, parts.results.end()});
    return touched;
  }

  Footprint step_footprint(const Instruction& insn) const {
    if (!insn.steps()) return {};
    if (insn.uop_end > micro_ops_.size()) fail("runs past the end of the micro-op scratchpad");
    auto hull = [&](const Field& field, uint64_t factor_out, uint64_t factor_in) {
      uint32_t low = UINT32_MAX, high = 0;
      for (uint32_t at = insn.uop_bgn; at < insn.uop_end; at++) {
        low = std::min(low, field.get(micro_ops_[at]));
        high = std::max(high, field.get(micro_ops_[at]));
      }
      return Range{low, high + (insn.iter_out - 1) * factor_out + (insn.iter_in - 1) * factor_in + 1};
    };
    Footprint touched;
    touched.add(kAcc, hull(design_.uop.dst, insn.dst_factor_out, insn.dst_factor_in));
    // Only compute writes ACC, so its own reads of it order nothing.
    const StepReads reads = step_reads(insn);
    if (reads.src != kNoMemory && reads.src != kAcc) {
      Range source = hull(design_.uop.src, insn.src_factor_out, insn.src_factor_in);
      source.end += reads.src_span - 1;
      touched.add(reads.src, source);
    }
    if (reads.wgt != kNoMemory)
      touched.add(reads.wgt, hull(design_.uop.wgt, insn.wgt_factor_out, insn.wgt_factor_in));
    return touched;
  }

  struct History {
    LastAccess scratchpads[kMemoryTypes], dram;
  };

  const Design& design_;
  const Constants& constants_;
  std::vector<uint32_t> micro_ops_;
  History history_[kUnits];
  Sequencer out_;
  size_t index_ = 0;
};

nb::bytearray insert_tokens(const Design& design, Instructions insn, const Constants& constants) {
  std::vector<Bits> program;
  {
    nb::gil_scoped_release released;
    program = TokenPass(design, constants).run(insn.data(), insn.shape(0));
  }
  return nb::bytearray(program.data(), program.size() * kInstructionBytes);
}

}  // namespace
}  // namespace vtasim::compiler

VTASIM_BINDINGS(compiler, module) { module.def("insert_tokens", &vtasim::compiler::insert_tokens); }
