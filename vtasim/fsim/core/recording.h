// What one program does on one machine, with its buffers in one place. Of all that is in DRAM,
// only micro-ops steer a run. So while those stay the same, playing its tape is as good as
// running it.
#pragma once

#include <optional>

#include "tape.h"
#include "tokens.h"

namespace vtasim::fsim {

// In the order of `vtasim.isa.table.COUNTERS`, and then a place for whatever none of them counts.
using Counters = std::array<uint64_t, kNoCounter + 1>;

class Recording {
 public:
  // What else a tape depends on.
  struct Conditions {
    const void* machine;
    uint64_t plan_epoch;
    bool counts_extremes;

    bool operator==(const Conditions& other) const {
      return machine == other.machine && plan_epoch == other.plan_epoch &&
             counts_extremes == other.counts_extremes;
    }
  };

  Tape tape;
  Counters counters = {};
  TokenCounts tokens = {};

  bool holds_for(const Conditions& now) const {
    return conditions_ == now && std::all_of(uops_.begin(), uops_.end(), [](const Uops& uops) {
             return !std::memcmp(uops.at, uops.bytes.data(), uops.bytes.size());
           });
  }

  // Call this before each run that it does not hold for. Most programs run only once, and some
  // can never be played, so it takes only the second of those runs, the fourth, the eighth...
  bool begin() {
    const uint64_t misses = misses_ + 1;
    *this = Recording();
    misses_ = misses;
    return misses > 1 && !(misses & (misses - 1));
  }

  void note_uops(size_t segment, const int8_t* at, size_t size) { note(read_, segment, at, size); }
  void note_store(size_t segment, const int8_t* at, size_t size) {
    note(stored_, segment, at, size);
  }

  // Call this when a run that it took has come to its end.
  void end(const Conditions& conditions) {
    bool is_sound = !tape.is_torn();
    for (const Stretch& read : read_) {
      if (read.empty()) continue;
      for (const Stretch& stored : stored_) is_sound &= !read.meets(stored);
      const auto* at = reinterpret_cast<const int8_t*>(read.begin);
      uops_.push_back({at, {at, at + (read.end - read.begin)}});
    }
    if (!is_sound) tape = Tape();
    if (is_sound) conditions_ = conditions;
  }

 private:
  struct Uops {
    const int8_t* at;
    std::vector<int8_t> bytes;
  };

  static void note(std::vector<Stretch>& stretches, size_t segment, const int8_t* at, size_t size) {
    if (stretches.size() <= segment) stretches.resize(segment + 1);
    stretches[segment].cover(stretch(uintptr_t(at), size));
  }

  std::optional<Conditions> conditions_;
  std::vector<Uops> uops_;
  // The host's addresses of each segment's micro-ops, and of what was stored to it.
  std::vector<Stretch> read_, stored_;
  uint64_t misses_ = 0;
};

}  // namespace vtasim::fsim
