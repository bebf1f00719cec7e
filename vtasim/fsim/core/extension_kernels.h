// The data-path loops of the extensions. docs/extensions.md says what each computes.
#pragma once

#include <array>

#include "plan.h"
#include "rows_kernels.h"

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

// What a requantising STORE writes: the record's own byte, or one of a wide value's two.
enum class Byte { kOnly, kLow, kHigh };

// `rows` counts rows of one block each.
using Requantise = void (*)(int8_t* to, const int32_t* from, size_t rows, const Requant&);

struct ExtensionKernel {
  std::array<Requantise, 3> requantise;  // by `Byte`
  void (*look_up)(int8_t* bytes, size_t count, const int8_t* table);
  void (*depthwise)(const Steps&, const Operands&);
  void (*scale)(const Steps&, const Operands&);
  void (*rows)(const Rows&);
  // One tile of weights.
  void (*transpose)(int8_t* to, const int8_t* from, size_t block);
};

// The loops that suit a kernel's instructions and its way of holding inputs.
ExtensionKernel extension_kernel(const Kernel& kernel, size_t block);

}  // namespace vtasim::fsim
