// The published HLS design on a PYNQ board. Each row of a transfer is a copy of its own that waits
// out the memory's latency, and all units share one 64-bit port into the processor's L2 cache.
#include <vector>

#include "vtasim/timing/shared_bus.h"

namespace vtasim::timing {
namespace {

constexpr uint32_t kBusBytes = 8;
constexpr uint64_t kCacheBytes = 512 << 10;
// The HLS scripts split a scratchpad into banks when its elements are wider than 1,024 bits.
constexpr uint32_t kBankBytes = 128;
// An estimate for restarting a unit and filling its pipeline; too small for a fit to see.
constexpr double kRestartCycles = 12;

// Follows whole transfers and not cache lines, since programs reload whole tiles.
class Cache {
 public:
  bool read(uint64_t address, uint64_t bytes) {
    Entry& entry = entries_[address * 0x9E3779B97F4A7C15 >> (64 - kIndexBits)];
    if (entry.address == address && bytes <= entry.bytes && filled_ < entry.evicted_at) return true;
    entry = {address, bytes, filled_ + kCacheBytes};
    filled_ += bytes;
    return false;
  }

 private:
  struct Entry {
    uint64_t address, bytes, evicted_at;
  };

  static constexpr int kIndexBits = 13;
  std::vector<Entry> entries_ = std::vector<Entry>(1 << kIndexBits);
  uint64_t filled_ = 0;
};

Cost transfer(const Design& design, const PynqParameters& pynq, const Instruction& insn,
              Cache& cache) {
  const uint32_t memory = insn.opcode == kStore ? uint32_t{kOut} : insn.memory_type;
  if (!design.has_memory(memory) || !insn.x_size) return {kRestartCycles};
  const uint64_t size = design.element_bytes[memory],
                 elements = uint64_t{insn.y_size} * insn.x_size;
  // A micro-op takes a whole beat, through a 32-bit port.
  const double beats = elements * std::max<uint64_t>(1, size / kBusBytes);
  if (insn.opcode == kStore) {
    return {kRestartCycles + beats * pynq.write_beat, insn.y_size * pynq.write_row, beats};
  }

  const bool banked = (memory == kInp || memory == kWgt) && size > kBankBytes;
  const bool cached = cache.read(insn.dram_base * size, elements * size);
  const double supply = cached ? pynq.cached_beat : pynq.read_beat;
  const double intake = banked ? pynq.banked_beat : std::min(1.0, supply);
  const double pads = insn.padded_height() * insn.padded_width() - elements;
  return {kRestartCycles + pads + beats * intake,
          insn.y_size * pynq.read_row + beats * std::max(0.0, supply - intake), beats};
}

}  // namespace

double run_pynq(const Code& code, const PynqParameters& pynq, Interval* timeline) {
  Cache cache;
  auto cost_of = [&](const Instruction& insn) -> Cost {
    if (insn.opcode == kLoad || insn.opcode == kStore)
      return transfer(code.design, pynq, insn, cache);
    const uint64_t steps = insn.opcode == kRows ? insn.row_elements() : insn.steps();
    return {kRestartCycles + steps * (insn.opcode == kAlu ? pynq.alu_step : 1)};
  };
  return SharedBus(code, cost_of, pynq.contention, timeline)
      .run(pynq.launch + pynq.host_instruction * code.count);
}

}  // namespace vtasim::timing
