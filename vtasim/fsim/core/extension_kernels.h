// The data-path loops of the extensions. docs/extensions.md says what each computes.
#pragma once

#include "plan.h"

namespace vtasim::fsim {

// One element of REQUANT, with a column for each thing that its records say.
struct Requant {
  // Adding this to a double rounds it to a whole number, a half to even, in its low bits.
  static constexpr double kRounder = 0x1.8p52;

  explicit Requant(size_t block);
  void decode(const int8_t* element);

  std::vector<int32_t> bias, multiplier, shift, zero_point, low, high;
  // multiplier / 2^shift, and the limits of a rounded product with kRounder added.
  std::vector<double> scale, lowest, highest;
};

// The steps of one micro-op, whose indices `Operands` already points at.
struct Steps {
  Loop outer, inner;
  size_t batch;
};

struct ExtensionKernel {
  // `rows` counts rows of one block each.
  void (*requantise)(int8_t* to, const int32_t* from, size_t rows, const Requant&);
  void (*look_up)(int8_t* bytes, size_t count, const int8_t* table);
  void (*depthwise)(const Steps&, const Operands&);
  void (*scale)(const Steps&, const Operands&);
};

// The loops that suit a kernel's instructions and its way of holding inputs.
ExtensionKernel extension_kernel(const Kernel& kernel, size_t block);

}  // namespace vtasim::fsim
