// Rounds weights so that the errors of a filter's taps add up to under half a step.
//
// Neighbouring pixels are alike, so that sum is most of what an output sees. The taps that were
// nearest to rounding the other way are the ones that do.
#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "vtasim/_native/bindings.h"

namespace vtasim::rounding {

template <typename Value, size_t kAxes>
using Array = nb::ndarray<Value, nb::ndim<kAxes>, nb::c_contig, nb::device::cpu>;

constexpr float kLargest = 127;
// Floats of this size have no fraction, so adding it rounds to the nearest, and ties to even.
constexpr float kWhole = 3 << 22;

// In NumPy's order, which decides the last bit, and so a tie.
static inline float short_sum(const float* values, size_t count) {
  constexpr size_t kLanes = 8;
  float total = 0;
  size_t at = 0;
  if (count >= kLanes) {
    float lanes[kLanes];
    std::copy_n(values, kLanes, lanes);
    for (at = kLanes; at + kLanes <= count; at += kLanes)
      for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += values[at + lane];
    total = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
            ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
  }
  for (; at < count; ++at) total += values[at];
  return total;
}

static float sum(const float* values, size_t count) {
  constexpr size_t kLongestRun = 128;
  if (count <= kLongestRun) return short_sum(values, count);
  const size_t half = count / 2 / 8 * 8;
  return sum(values, half) + sum(values + half, count - half);
}

static void balance(float* rounded, float* errors, size_t taps) {
  for (size_t turn = 0; turn < taps / 2; ++turn) {
    const float excess = sum(errors, taps);
    if (!(std::abs(excess) > 0.5f)) return;
    const float sign = std::copysign(1.f, excess);
    float most = errors[0] * sign;
    size_t tap = 0;
    for (size_t at = 1; at < taps; ++at) {
      const float error = errors[at] * sign;
      tap += (at - tap) * (error > most);  // A branch would be a toss-up.
      most = std::max(most, error);
    }
    rounded[tap] += sign;
    errors[tap] -= sign;
  }
}

// `kernel` is [outputs, inputs, taps], with a step for each output. `leftovers` gets what rounding
// took from each filter.
static void round_filters(Array<const float, 3> kernel, Array<const float, 1> steps,
                          Array<int8_t, 3> integers, Array<float, 2> leftovers) {
  const size_t outputs = kernel.shape(0), inputs = kernel.shape(1), taps = kernel.shape(2);
  const size_t count = inputs * taps;
  if (steps.size() != outputs || integers.size() != kernel.size() ||
      leftovers.size() != outputs * inputs)
    throw std::invalid_argument("the shapes differ");
  std::vector<float> room(3 * count);
  float *exact = room.data(), *rounded = exact + count, *errors = rounded + count;
  for (size_t output = 0; output < outputs; ++output) {
    const float *weights = kernel.data() + output * count, step = steps.data()[output];
    for (size_t at = 0; at < count; ++at) {
      exact[at] = weights[at] / step;
      rounded[at] = exact[at] + kWhole - kWhole;
      errors[at] = exact[at] - rounded[at];
    }
    for (size_t at = 0; at < count; at += taps) balance(rounded + at, errors + at, taps);
    for (size_t at = 0; at < count; ++at) {
      const float least = rounded[at] > -kLargest ? rounded[at] : -kLargest;
      rounded[at] = least < kLargest ? least : kLargest;
    }
    for (size_t at = 0; at < count; ++at) errors[at] = exact[at] - rounded[at];
    std::copy_n(rounded, count, integers.data() + output * count);
    float* left = leftovers.data() + output * inputs;
    for (size_t at = 0; at < inputs; ++at) left[at] = sum(errors + at * taps, taps);
  }
}

}  // namespace vtasim::rounding

VTASIM_BINDINGS(rounding, module) {
  const auto as_is = nb::arg().noconvert();
  module.def("round_filters", &vtasim::rounding::round_filters, as_is, as_is, as_is, as_is,
             nb::call_guard<nb::gil_scoped_release>());
}
