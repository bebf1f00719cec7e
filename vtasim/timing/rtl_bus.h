// The RTL's read port (`vta_read_port.sv`) in front of tsim's memory (`axi_memory.h`).
#pragma once

#include <algorithm>
#include <cstdint>

#include "vtasim/timing/timeline.h"

namespace vtasim::timing {

// How elements of one size cross the bus. Small ones travel one to a beat.
struct Beats {
  int64_t per_element, cycles_each;

  static Beats of(int64_t element_bytes, const RtlParameters& rtl) {
    const int64_t bytes = std::min(element_bytes, rtl.bus_bits / 8);
    return {element_bytes / bytes, rtl.bandwidth ? (bytes + rtl.bandwidth - 1) / rtl.bandwidth : 1};
  }
};

class ReadBus {
 public:
  static constexpr int64_t kChunkBeats = 16;

  explicit ReadBus(const RtlParameters& rtl)
      : latency_(rtl.latency), in_flight_(rtl.reads_in_flight) {
    std::fill_n(ends_, in_flight_, 0);
  }

  // The first cycle in which another chunk can be granted.
  int64_t free() const { return std::max(paced_, ends_[oldest_] + 1); }

  // Grants a chunk in cycle `now`, and returns the cycle of its last beat.
  int64_t grant(int64_t now, int64_t beats, int64_t cycles_each) {
    paced_ = now + beats;
    last_beat_ = std::max(now + latency_, last_beat_) + beats * cycles_each;
    ends_[oldest_] = last_beat_;
    if (++oldest_ == in_flight_) oldest_ = 0;
    return last_beat_;
  }

 private:
  int64_t latency_, paced_ = 0, last_beat_ = 0;
  uint32_t in_flight_, oldest_ = 0;
  int64_t ends_[kMostReadsInFlight];
};

}  // namespace vtasim::timing
