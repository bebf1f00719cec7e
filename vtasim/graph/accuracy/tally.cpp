// What calibration and comparisons need of each channel of a tensor, in one pass over it.
#include <stdexcept>

#include "vtasim/_native/bindings.h"

namespace vtasim::tally {

// The middle axis has the channels.
template <typename Float>
using Channels = nb::ndarray<const Float, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

enum Sum { kApart, kWanted, kGot, kEvidence, kTotal, kSums };
// A row for each channel, which is added to.
using Table = nb::ndarray<double, nb::shape<-1, kSums>, nb::c_contig, nb::device::cpu>;

// Sums that do not depend on each other, so that the compiler may keep them in vectors.
constexpr size_t kLanes = 4;

template <typename Float>
static void add_sums(const Float* wanted, const Float* got, size_t count, double* sums) {
  const auto add = [&](size_t at, double* to, size_t stride) {
    const double one = wanted[at], other = got[at], difference = other - one;
    to[kApart * stride] += difference * difference;
    to[kWanted * stride] += one * one;
    to[kGot * stride] += other * other;
    to[kTotal * stride] += one;
  };
  size_t at = 0;
  if (count >= kLanes) {
    double lanes[kSums * kLanes] = {};
    for (; at + kLanes <= count; at += kLanes)
      for (size_t lane = 0; lane < kLanes; ++lane) add(at + lane, lanes + lane, kLanes);
    for (size_t lane = 0; lane < kSums * kLanes; ++lane) sums[lane / kLanes] += lanes[lane];
  }
  for (; at < count; ++at) add(at, sums, 1);
  uint32_t evidence = 0;
  for (at = 0; at < count; ++at) evidence += wanted[at] != 0;
  sums[kEvidence] += evidence;
}

template <typename Float>
static void compare(Channels<Float> wanted, Channels<Float> got, Table sums) {
  const size_t channels = wanted.shape(1), count = wanted.shape(2);
  if (got.size() != wanted.size() || sums.shape(0) != channels)
    throw std::invalid_argument("the shapes differ");
  for (size_t outer = 0, at = 0; outer < wanted.shape(0); ++outer)
    for (size_t channel = 0; channel < channels; ++channel, at += count)
      add_sums(wanted.data() + at, got.data() + at, count, sums.data() + channel * kSums);
}

// The bits of magnitudes are in their order, and NaN's come last.
static void peaks(Channels<int32_t> floats,
                  nb::ndarray<int32_t, nb::shape<-1, 2>, nb::c_contig, nb::device::cpu> found) {
  const size_t channels = floats.shape(1), count = floats.shape(2);
  if (found.shape(0) != channels) throw std::invalid_argument("the shapes differ");
  const int32_t* bits = floats.data();
  for (size_t outer = 0; outer < floats.shape(0); ++outer)
    for (int32_t* row = found.data(); row < found.data() + 2 * channels; row += 2, bits += count) {
      int32_t peak = row[0], nonzero = row[1];
      for (size_t at = 0; at < count; ++at) {
        const int32_t magnitude = bits[at] & INT32_MAX;
        peak = magnitude > peak ? magnitude : peak;
        nonzero += magnitude != 0;
      }
      row[0] = peak, row[1] = nonzero;
    }
}

}  // namespace vtasim::tally

VTASIM_BINDINGS(tally, module) {
  using namespace vtasim::tally;
  const auto as_is = nb::arg().noconvert();
  const auto without_gil = nb::call_guard<nb::gil_scoped_release>();
  module.def("compare", &compare<float>, as_is, as_is, as_is, without_gil);
  module.def("compare", &compare<double>, as_is, as_is, as_is, without_gil);
  module.def("peaks", &peaks, as_is, as_is, without_gil);
}
