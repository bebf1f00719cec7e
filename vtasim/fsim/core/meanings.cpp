// ALU operations that the kernels have no loops for. Their operands are gathered, and the meaning
// in their row of the table works on as many steps at once as do not depend on each other.
#include "machine.h"

namespace vtasim::fsim {
namespace {

// A call takes about as long as a kernel does for this many values.
constexpr uint64_t kCallWork = 1 << 16;

}  // namespace

[[gnu::noinline]] void Machine::alu_by_meaning(const Instruction& insn) {
  Sweep sweep = checked_sweep(insn);
  backlog_.finish();
  sweep.uops = path_.recorder.keep(sweep.uops);
  act(0, [this, opcode = insn.alu_opcode, sweep] { apply_meaning(opcode, sweep); });
}

void Machine::apply_meaning(uint32_t opcode, const Sweep& sweep) {
  const auto element = [&](size_t index) { return acc_.data() + index * lanes_; };
  std::vector<int32_t> values, operands;
  std::vector<size_t> waiting;
  std::vector<bool> is_waiting(design_.depth[kAcc]);
  const auto finish_waiting = [&] {
    meaning(opcode, values, operands);
    for (size_t step = 0; step < waiting.size(); ++step) {
      std::copy_n(&values[step * lanes_], lanes_, element(waiting[step]));
      is_waiting[waiting[step]] = false;
    }
    world_->watchdog.spend(kCallWork + values.size());
    values.clear(), operands.clear(), waiting.clear();
  };
  for (size_t o = 0; o < sweep.iter_out; ++o) {
    for (size_t i = 0; i < sweep.iter_in; ++i) {
      for (const Pair& uop : sweep.uops) {
        const size_t dst = uop.dst + o * sweep.factor_out.dst + i * sweep.factor_in.dst;
        const size_t src = uop.src + o * sweep.factor_out.src + i * sweep.factor_in.src;
        if (is_waiting[dst] || (!sweep.use_imm && is_waiting[src])) finish_waiting();
        values.insert(values.end(), element(dst), element(dst + 1));
        if (sweep.use_imm) {
          operands.resize(values.size(), sweep.imm);
        } else {
          operands.insert(operands.end(), element(src), element(src + 1));
        }
        waiting.push_back(dst), is_waiting[dst] = true;
      }
    }
  }
  finish_waiting();
}

}  // namespace vtasim::fsim
