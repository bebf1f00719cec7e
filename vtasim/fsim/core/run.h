// One program on its way through a machine.
#pragma once

#include "machine.h"
#include "order.h"

namespace vtasim::fsim {

// The instructions, the segments' memory and the machine must outlive it.
class Run {
 public:
  Run(Machine& machine, const uint8_t* instructions, size_t count, Surroundings world,
      std::optional<uint64_t> seed)
      : machine_(machine),
        instructions_(instructions),
        count_(count),
        seed_(seed),
        world_(std::move(world)) {}
  Run(const Run&) = delete;

  bool done() const { return order_ ? order_->done() : in_order_ == count_; }
  TokenCounts tokens() const { return world_.tokens.counts(); }
  const Counters& counters() const { return world_.counters; }
  void note_extremes() { world_.extremes.emplace(); }
  const std::vector<StoredExtremes>& extremes() const { return world_.extremes.value(); }
  // The instruction that `step` ran, or the one in which an exception was raised.
  uint32_t latest() const { return order_ ? current_ : in_order_; }

  Order& order() {
    if (!order_)
      order_.emplace(machine_.design(), instructions_, in_order_, count_, world_.tokens, seed_);
    return *order_;
  }

  // The unit must be ready.
  void step(Unit unit) {
    uint32_t index = current_ = order().head(unit);
    machine_.execute(instructions_, index, index + 1, world_);
    order_->retire(unit);
  }

  // Runs until instruction `stop` is next, or no unit can go on.
  void advance(uint32_t stop = Order::kNone) {
    // Nearly every program can run as listed, and then it needs no command queues.
    if (!order_ && !seed_)
      machine_.execute(instructions_, in_order_, std::min<size_t>(stop, count_), world_);
    while (!done()) {
      const Unit unit = order().choose();
      if (unit == kUnits || order_->head(unit) == stop) return;
      step(unit);
    }
  }

  // As `advance`, for a whole run that starts afresh and after which nobody reads the scratchpads.
  // Every run with this recording must have the same instructions, segments and seed.
  void repeat(Recording& recording) {
    const auto conditions = machine_.conditions(world_);
    if (conditions && recording.holds_for(*conditions)) {
      machine_.play(recording, in_order_, world_);
      in_order_ = count_;
      return;
    }
    if (!conditions || !recording.begin()) return advance();
    struct Finally {
      Machine& machine;
      ~Finally() { machine.record(nullptr); }
    } finally{machine_};
    machine_.record(&recording);
    advance();
    recording.counters = counters(), recording.tokens = tokens();
    if (done()) recording.end(*conditions);
  }

 private:
  Machine& machine_;
  const uint8_t* instructions_;
  const size_t count_;
  const std::optional<uint64_t> seed_;
  Surroundings world_;
  uint32_t in_order_ = 0;  // how many instructions ran before there was an `order_`
  std::optional<Order> order_;
  uint32_t current_ = Order::kNone;
};

}  // namespace vtasim::fsim
