// The scratchpads, and what each instruction does to them. Choosing among units is order.h's job.
#pragma once

#include <array>
#include <functional>
#include <stdexcept>

#include "backlog.h"
#include "decoded.h"
#include "extensions.h"
#include "recording.h"
#include "weights.h"

namespace vtasim::fsim {

// What is wrong with the instruction being executed, which has changed nothing.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Calls `poll`, which may throw, every few milliseconds of work. One instruction can take days.
class Watchdog {
 public:
  explicit Watchdog(std::function<void()> poll) : poll_(std::move(poll)) {}

  // `values` is about how many values were read or written.
  void spend(uint64_t values) {
    spent_ += values + kOverhead;
    if (spent_ >= kPeriod) spent_ = 0, poll_();
  }

  static constexpr uint64_t kPeriod = 1 << 24;

 private:
  static constexpr uint64_t kOverhead = 64;
  std::function<void()> poll_;
  uint64_t spent_ = 0;
};

struct StoredExtremes {
  uint32_t instruction;
  Extremes counts;
};

// What an instruction may touch besides the scratchpads.
struct Surroundings {
  Dram dram;
  Watchdog watchdog;
  Tokens tokens;
  Counters counters = {};
  // If present, it gains an entry for each STORE that writes any.
  std::optional<std::vector<StoredExtremes>> extremes = {};
};

inline Instruction without_pads(Instruction insn) {
  insn.y_pad_0 = insn.y_pad_1 = insn.x_pad_0 = insn.x_pad_1 = 0;
  return insn;
}

class Machine {
 public:
  Machine(const Design& design, const Kernel& kernel);
  virtual ~Machine() = default;

  // Replaces `values` by their results under an ALU operation that is not compiled in.
  std::function<void(uint32_t opcode, std::vector<int32_t>& values, std::vector<int32_t>& operands)>
      meaning;

  const Design& design() const { return design_; }
  const Kernel& kernel() const { return kernel_; }

  // Switches to the design of the next program: this machine's, with some or all of its extensions.
  void declare(const Design& design);
  // Zeroes every scratchpad.
  virtual void reset();
  // Executes instructions from `next` up to `end` for as long as their tokens allow. `next` moves
  // past each that completes, so after a Fault it is the one at fault.
  void execute(const uint8_t* instructions, uint32_t& next, uint32_t end, Surroundings& world);
  // Starts the recording's tape. Until this is given null, `execute` adds to that.
  void record(Recording* recording);
  // Does all that `execute` did for the recording, but leaves WGT and UOP as they are.
  void play(const Recording& recording, uint32_t& instruction, Surroundings& world);
  // None if its runs cannot be recorded.
  virtual std::optional<Recording::Conditions> conditions(const Surroundings& world) const {
    return Recording::Conditions{this, planner_.epoch(), world.extremes.has_value()};
  }
  // Lets go of DRAM, so that the scratchpads outlive changes to it.
  void settle() { wgt_.settle(); }
  // Writes `depth * element_bytes` bytes, laid out as in DRAM. ACC_8BIT is no scratchpad.
  virtual void read(Memory memory, int8_t* to) const;

 protected:
  // Each may raise a Fault. GEMMs and ALU instructions arrive here only if they have steps.
  virtual Transfer checked_load(const Instruction& insn) const;
  virtual Transfer checked_store(const Instruction& insn) const;
  virtual void store(const Transfer& transfer, int8_t* to) const;
  virtual void gemm(Decoded& instruction, Watchdog& watchdog);
  virtual void alu(Decoded& instruction, Watchdog& watchdog);

  // Parts of those, for a machine that behaves differently.
  Transfer checked_rectangle(const Instruction& insn) const;
  Sweep checked_sweep(const Instruction& insn);
  void check_gemm(const Instruction& insn, const Indices& highest) const;
  Indices highest_indices(Span<uint32_t> uops) const;
  Span<uint32_t> uops_of(const Instruction& insn) const;
  Operands operands_at(const Indices& at) { return path_.operands_at(at, wgt_.tiles() + at.wgt); }

  Design design_;
  const Kernel& kernel_;
  const size_t lanes_;
  Storage<uint32_t> uop_;
  Storage<std::byte> inp_;
  Weights wgt_;
  Storage<int32_t> acc_;
  Planner planner_;
  DataPath path_;
  Backlog backlog_;

 private:
  void clear(Memory memory, size_t first, size_t count);
  void clear_pads(const Transfer& transfer, size_t base);
  void perform(Decoded& instruction, Surroundings& world);
  void check(Decoded& instruction) const;
  void load(const Transfer& transfer, const int8_t* from);
  void load_inp(size_t first, const int8_t* from, const Rectangle& shape);
  void load_rows(const Transfer& transfer, const int8_t* from);
  template <class Action>
  void act(uint64_t work, const Action& action) const {
    path_.recorder.perform(work, action);
  }
  void before_store(const Transfer& transfer, const int8_t* to);
  void check_and_run_gemm(Decoded& instruction, Watchdog& watchdog);
  void repeat(const Plan& plan, const Indices& base, Watchdog& watchdog);
  Indices lower_to_origin(Span<uint32_t> uops);
  void multiply(const Plan& plan, const Indices& at, Watchdog& watchdog);
  uint64_t epoch() const { return uop_changes_ + planner_.epoch(); }
  void sweep(Decoded& instruction, Watchdog& watchdog);
  void run_sweep(Sweep sweep, Watchdog& watchdog);
  void check_rows(const Instruction& insn) const;
  void check_index(Memory memory, const char* operand, uint64_t highest) const;
  static int8_t* locate(const Instruction& insn, Transfer& transfer, const Dram& dram);
  void note_extremes(uint32_t index, const Instruction& insn, Transfer& transfer);

  // In extensions.cpp.
  void perform_extended(Decoded& instruction, Surroundings& world);
  void load_extended(const Instruction& insn, Transfer& transfer, const Dram& dram);
  void load_transposed(const Instruction& insn, const Transfer& transfer, const int8_t* from);
  void store_extended(const Instruction& insn, Transfer& transfer, const Dram& dram);
  void multiply_extended(Decoded& instruction, Watchdog& watchdog);
  void run_rows(const Instruction& insn);
  void start_afresh(const Instruction& insn, Span<uint32_t> uops, Watchdog& watchdog);

  // In meanings.cpp.
  void alu_by_meaning(const Instruction& insn);
  void apply_meaning(uint32_t opcode, const Sweep& sweep);

  const uint32_t built_extensions_ = design_.extensions;
  std::unique_ptr<Extensions> extensions_;  // Null on a design that has none.
  std::vector<Pair> sweep_uops_;
  std::vector<uint32_t> lowered_uops_;
  DecodeCache cache_;
  uint64_t uop_changes_ = 0;
  const Allowance::Pool tape_pool_ = std::make_shared<std::atomic<size_t>>(0);
  Recording* recording_ = nullptr;
  Surroundings* world_ = nullptr;  // that of the latest `execute` or `play`
};

// A machine that goes wrong wherever the published PYNQ bitstream does.
std::unique_ptr<Machine> make_pynq_machine(const Design& design, const Kernel& kernel);

}  // namespace vtasim::fsim
