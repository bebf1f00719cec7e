// Follows what each instruction reads and writes, in an order that the tokens allow.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "vtasim/check/shadow.h"

namespace vtasim::check {

constexpr int kDram = -1;

// The facts of one fault; `wording.py` has the words for each `code`.
struct Fault {
  std::string code;
  int64_t instruction, other;
  int memory;             // A `Memory`, whose addresses are elements, or kDram, whose are bytes.
  std::vector<Run> runs;  // The first few.
  uint64_t addresses;     // How many there are in all.
};

struct Buffer {
  uint64_t address, end;
  const uint8_t* data;  // Null where the contents are not known.
  // By OUT element, the unit of every write; absent in buffers that nothing stores to.
  Shadow written = {}, read_by[kStoreUnit] = {};
};

class Accesses {
 public:
  // `buffers` are sorted by address. At most `limit` faults of each code are kept.
  Accesses(const Design& design, const uint8_t* instructions, size_t count,
           std::vector<Buffer> buffers, bool pynq, size_t limit);

  void visit(uint32_t index, Unit unit, const Clock& clock);
  // What can only be judged once every instruction has run.
  void conclude();

  std::vector<Fault> faults;
  std::map<std::string_view, size_t> totals;

 private:
  struct Scratchpad {
    Shadow written, read;
  };

  void load(const Instruction& insn);
  void store(const Instruction& insn);
  void compute(const Instruction& insn);
  void rows(const Instruction& insn);
  void finish();

  void load_micro_ops(const Instruction& insn, const Buffer* source);
  void load_accumulators(const Instruction& insn, const Buffer* source);
  void check_load_on_pynq(const Instruction& insn);
  void check_compute_on_pynq(const Instruction& insn, bool reads_source);

  Buffer* owner(const Instruction& insn, Memory memory);
  Buffer* access_dram(const Instruction& insn, Memory memory);
  const uint8_t* known_bytes(const Buffer& buffer, uint64_t address, uint64_t size) const;
  bool fits(Memory memory, const Footprint& footprint);
  bool read(Memory memory, const Footprint& footprint);
  void write(Memory memory, const Footprint& footprint);
  void require_order(const char* code, int memory, const Footprint& footprint,
                     const Shadow& earlier, Unit unit);
  void report(const char* code, int memory = kDram, const Footprint& footprint = {},
              Stamp other = 0, uint64_t scale = 1);
  void give_up(const char* code, int memory = kDram, const Footprint& footprint = {},
               Stamp other = 0);

  const Design& design_;
  const uint8_t* instructions_;
  std::vector<Buffer> buffers_;
  bool pynq_, shifts_by_tensor_ = false;
  size_t limit_;

  Stamp now_ = 0;
  Unit unit_ = kComputeUnit;
  Clock clock_ = {};

  Scratchpad scratchpad_[kMemoryTypes];
  std::vector<uint32_t> micro_ops_;
  Shadow unknown_micro_ops_;  // The load that brought in a value that is not known.
  Shadow stale_out_;          // On the bitstream: the write to ACC that did not reach OUT.
  Shadow unsafe_shift_;       // The write after which a lane may be beyond a 5-bit shift amount.
  Stamp finish_ = 0, last_store_ = 0, stores_before_finish_ = 0;
  bool writes_missed_ = false;
  Footprint dst_, src_, wgt_, block_, dram_;  // Kept for their storage.
};

}  // namespace vtasim::check
