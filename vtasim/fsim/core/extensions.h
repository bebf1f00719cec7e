// The memories that extensions add to a machine.
#pragma once

#include "extension_kernels.h"

namespace vtasim::fsim {

struct Extensions {
  Extensions(const Design& design, const Kernel& kernel);

  // Zeroes the memories.
  void reset();
  // Takes `count` elements of REQUANT or TABLE, laid out as in DRAM.
  void write(Memory memory, size_t first, size_t count, const int8_t* from);
  const std::vector<int8_t>& bytes(Memory memory) const { return memory == kTable ? table : records; }

  const ExtensionKernel loops;
  std::vector<int8_t> records, table;
  std::vector<Requant> requant;  // `records`, decoded
  size_t used = 0;               // how many of them may hold something

  std::vector<uint8_t> seen;  // by accumulator, for `fresh`; all zero between instructions
};

}  // namespace vtasim::fsim
