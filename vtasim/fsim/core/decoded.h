// Programs repeat a few instructions many times, changing only DRAM addresses. Each is decoded and
// checked once, and what that yields is kept under its other bits.
#pragma once

#include <optional>

#include "plan.h"
#include "tokens.h"

namespace vtasim::fsim {

// A LOAD or STORE that is known to fit its scratchpad. Sizes count elements unless they say bytes.
struct Transfer {
  Memory memory = kUop;
  uint32_t cleared = 0;  // the size with the pads, from `sram_base`, if it has any
  uint32_t first = 0, rows = 0, width = 0, sram_stride = 0, dram_stride = 0;
  uint64_t element_bytes = 0, dram_bytes = 0;
  Stretch elements;    // of the scratchpad, with the pads
  size_t segment = 0;  // where its DRAM was found last time
};

// GEMMs push entries out of the L1 cache, so what one kind of instruction needs shares a line.
struct alignas(64) Decoded {
  Bits key = {};
  Traffic traffic = {};

  bool checked = false;  // whether the next two lines, and `transfer`, are filled in
  Counter counter = kNoCounter;
  uint64_t amount = 0, work = 0;
  uint64_t steps = 0;

  alignas(64) Instruction insn;
  alignas(64) Transfer transfer;

  // For as long as the machine's epoch lasts: a GEMM's plan, if one covers the whole of it, or what
  // an ALU instruction or a reset does as a pass.
  alignas(64) uint64_t epoch = 0;
  const Plan* plan = nullptr;
  Indices base = {};  // where the plan applies
  std::optional<Pass> pass;
};

class DecodeCache {
 public:
  // Every entry starts as the instruction whose bits are all zero.
  explicit DecodeCache(const Design& design) : design_(design), entries_(size_t{1} << kIndexBits) {
    static_assert(kLoad == 0 && kStore == 1);
    design.common.opcode.set(not_transfer_bits_, ~uint32_t{1});
    design.memory.dram_base.set(address_bits_, UINT32_MAX);
  }

  // Valid until the next call. Masks, unlike `Field::get`, keep the words in registers.
  Decoded& at(const Bits& bits) {
    uint64_t low = bits.word[0], high = bits.word[1], address = 0;
    if (!((low & not_transfer_bits_.word[0]) | (high & not_transfer_bits_.word[1]))) {
      address = (low & address_bits_.word[0]) | (high & address_bits_.word[1]);
      low &= ~address_bits_.word[0], high &= ~address_bits_.word[1];
    }
    const uint64_t hash = low * 0x9E3779B97F4A7C15 + high * 0xC2B2AE3D27D4EB4F;
    Decoded& entry = entries_[hash >> (64 - kIndexBits)];
    if ((entry.key.word[0] ^ low) | (entry.key.word[1] ^ high)) replace(entry, {{low, high}});
    entry.insn.dram_base = uint32_t(address >> design_.memory.dram_base.shift);
    return entry;
  }

 private:
  static constexpr int kIndexBits = 9;

  [[gnu::noinline]] void replace(Decoded& entry, Bits key) const {
    entry.key = key;
    new (&entry.insn) Instruction(decode(design_, key));  // A copy would wait for its stores.
    entry.steps = entry.insn.steps();
    entry.traffic = traffic_of(unit_of(entry.insn), token_bits(design_, key));
    entry.checked = false;
    entry.plan = nullptr;
    entry.pass.reset();
  }

  Design design_;
  Bits not_transfer_bits_ = {}, address_bits_ = {};
  std::vector<Decoded> entries_;
};

}  // namespace vtasim::fsim
