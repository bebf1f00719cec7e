// The published PYNQ bitstream's departures from the instruction set, as its HLS source has them.
#include <utility>

#include "machine.h"

namespace vtasim::fsim {
namespace {

// The pipeline has no forwarding: a step's result lands only after this many more steps have read.
constexpr size_t kWriteDelay = 2;
// What a MUL leaves in OUT is undefined; this makes it repeatable.
constexpr int8_t kGarbage = 0x5A;

class PynqMachine final : public Machine {
 public:
  PynqMachine(const Design& design, const Kernel& kernel)
      : Machine(design, kernel), out_(acc_.size()), stages_((kWriteDelay + 2) * lanes_) {
    out_.fill_bytes(0);
  }

  void reset() override {
    Machine::reset();
    out_.fill_bytes(0);
  }

  // What it does differently is no action.
  std::optional<Recording::Conditions> conditions(const Surroundings&) const override { return {}; }

  void read(Memory memory, int8_t* to) const override {
    if (memory != kOut) return Machine::read(memory, to);
    std::copy_n(out_.data(), out_.size(), to);
  }

 private:
  Transfer checked_load(const Instruction& insn) const override {
    if (insn.memory_type == kInp) return checked_rectangle(insn);
    if (insn.memory_type == kAcc8Bit) return {};
    Instruction dense = without_pads(insn);
    if (insn.memory_type == kUop) dense.y_size = 1;
    return Machine::checked_load(dense);
  }

  Transfer checked_store(const Instruction& insn) const override {
    Instruction any_type = insn;
    any_type.memory_type = kOut;
    return Machine::checked_store(any_type);
  }

  void store(const Transfer& t, int8_t* to) const override {
    for (size_t y = 0; y < t.rows; ++y)
      std::copy_n(out_.data() + (t.first + y * t.width) * lanes_, t.width * lanes_,
                  to + y * t.dram_stride * lanes_);
  }

  template <class Visit>
  void for_each_step(const Instruction& insn, Watchdog& watchdog, uint64_t cost,
                     Visit visit) const {
    const Span<uint32_t> uops = uops_of(insn);
    const auto fields = design_.uop;
    for (uint32_t o = 0; o < insn.iter_out; ++o) {
      for (uint32_t i = 0; i < insn.iter_in; ++i) {
        const Indices base{o * insn.dst_factor_out + i * insn.dst_factor_in,
                           o * insn.src_factor_out + i * insn.src_factor_in,
                           o * insn.wgt_factor_out + i * insn.wgt_factor_in};
        for (const uint32_t uop : uops)
          visit(Indices{base.dst + fields.dst.get(uop), base.src + fields.src.get(uop),
                        base.wgt + fields.wgt.get(uop)});
        watchdog.spend(uops.size * cost);
      }
    }
  }

  void write_out(size_t dst, const int32_t* values) {
    kernel_.store_out(out_.data() + dst * lanes_, values, {1, lanes_, 0, 0});
  }

  // `compute(indices, result)` turns a copy of the destination into the step's result.
  template <class Compute>
  void pipeline(const Instruction& insn, Watchdog& watchdog, Compute compute) {
    constexpr size_t kStages = kWriteDelay + 1;
    size_t destinations[kStages] = {};
    uint64_t issued = 0, landed = 0;
    const auto land = [&] {
      const size_t stage = landed++ % kStages;
      std::copy_n(stages_.data() + stage * lanes_, lanes_,
                  acc_.data() + destinations[stage] * lanes_);
    };
    for_each_step(insn, watchdog, lanes_ * design_.block, [&](const Indices& at) {
      const size_t stage = issued++ % kStages;
      destinations[stage] = at.dst;
      std::copy_n(acc_.data() + at.dst * lanes_, lanes_, stages_.data() + stage * lanes_);
      compute(at, stage);
      if (issued - landed > kWriteDelay) land();
    });
    while (landed < issued) land();
  }

  // Whether a step writes what one still in the pipeline wrote. Also finds what is written.
  bool has_hazard(const Instruction& insn, Watchdog& watchdog, std::vector<uint32_t>& written) {
    static_assert(kWriteDelay == 2);
    seen_.assign(design_.depth[kAcc], false);
    uint32_t last = UINT32_MAX, before_last = UINT32_MAX;
    bool hazard = false;
    for_each_step(insn, watchdog, 1, [&](const Indices& at) {
      hazard |= at.dst == last || at.dst == before_last;
      before_last = std::exchange(last, at.dst);
      if (!std::exchange(seen_[at.dst], true)) written.push_back(at.dst);
    });
    return hazard;
  }

  void gemm(Decoded& instruction, Watchdog& watchdog) override {
    const Instruction& insn = instruction.insn;
    if (insn.reset) {
      checked_sweep(insn);
    } else {
      check_gemm(insn, highest_indices(uops_of(insn)));
      std::vector<uint32_t> written;
      if (!has_hazard(insn, watchdog, written)) {
        Machine::gemm(instruction, watchdog);
        backlog_.finish();
        for (const uint32_t dst : written) write_out(dst, acc_.data() + dst * lanes_);
        return;
      }
    }
    const uint32_t origin = 0;
    const Plan& one_step = planner_.plan({&origin, 1}, {{1, {}}, {1, {}}});
    pipeline(insn, watchdog, [&](const Indices& at, size_t stage) {
      // A reset multiplies too, and its operands' indices may wrap.
      Operands operands =
          operands_at({0, at.src % design_.depth[kInp], at.wgt % design_.depth[kWgt]});
      operands.acc = stages_.data() + stage * lanes_;
      kernel_.multiply({one_step.products.data(), 1}, operands);
      write_out(at.dst, operands.acc);
      if (insn.reset) std::fill_n(operands.acc, lanes_, 0);
    });
  }

  void alu(Decoded& instruction, Watchdog& watchdog) override {
    const Instruction& insn = instruction.insn;
    const LaneOp op = checked_sweep(insn).op;
    constexpr size_t kOperandStage = kWriteDelay + 1;
    int32_t* operand = stages_.data() + kOperandStage * lanes_;
    std::fill_n(operand, lanes_, insn.imm);
    pipeline(insn, watchdog, [&](const Indices& at, size_t stage) {
      if (!design_.alu_rows[insn.alu_opcode].published)
        return void(std::fill_n(out_.data() + at.dst * lanes_, lanes_, kGarbage));
      if (!insn.use_imm) std::copy_n(acc_.data() + at.src * lanes_, lanes_, operand);
      if (op == LaneOp::kShr)
        for (size_t lane = 0; lane < lanes_; ++lane)
          operand[lane] = ((operand[lane] & 31) ^ 16) - 16;
      const Pair uop{stage, kOperandStage};
      kernel_.sweep(stages_.data(), lanes_, {op, false, 0, {&uop, 1}, 1, 1, {}, {}, {}});
      write_out(at.dst, stages_.data() + stage * lanes_);
    });
  }

  Storage<int8_t> out_;
  Storage<int32_t> stages_;  // the results in flight, then an ALU step's second operand
  std::vector<uint8_t> seen_;
};

}  // namespace

std::unique_ptr<Machine> make_pynq_machine(const Design& design, const Kernel& kernel) {
  return std::make_unique<PynqMachine>(design, kernel);
}

}  // namespace vtasim::fsim
