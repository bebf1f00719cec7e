// GEMMs that follow one plan and add to the same accumulators, as one product with all their taps.
// Meanwhile the program loads other inputs and weights over theirs. So weights are remembered by
// where they lie, and inputs that are about to be lost are copied aside.
#pragma once

#include <array>

#include "plan.h"

namespace vtasim::fsim {

class JoinedProduct {
 public:
  JoinedProduct(size_t lanes, const int8_t* const* tiles) : lanes_(lanes), tiles_(tiles) {}

  // Whether GEMMs of this plan can wait at all.
  static bool suits(const Plan& plan) {
    if (plan.products.size() != 1) return false;
    const Product& p = plan.products[0];
    return p.rows.size >= kFewestRows && p.columns.size <= kMostColumns && p.taps.size <= kMostTaps;
  }

  bool empty() const { return !plan_; }
  const Plan& plan() const { return *plan_; }
  bool has_rescued() const { return has_rescued_; }
  uint64_t steps() const { return steps_; }
  // With the plan's rows, these make the product. Its inputs count from the start of INP.
  Span<Column> columns() const { return {columns_.data(), plan_->products[0].columns.size}; }
  Span<Tap> taps() const { return {taps_.data(), tap_count_}; }
  Span<const int8_t*> slices() const { return {slices_.data(), tap_count_ * columns().size}; }

  bool accepts(const Plan& plan) const { return plan_ == &plan && has_room(); }

  void begin(const Plan& plan) {
    plan_ = &plan;
    const Span<Column> columns = plan.products[0].columns;
    for (size_t c = 0; c < columns.size; ++c)
      columns_[c] = {columns[c].acc, columns[c].inp, int32_t(c), 0};
    most_taps_ = kPanelSlices / std::min(columns.size, kWidestPanel);
  }

  void add(const Indices& at) {
    const Product& p = plan_->products[0];
    const int32_t first_value = at.src * lanes_;
    at_risk_[risks_++] = {uint32_t(first_value), uint32_t(tap_count_)};
    const int8_t* const* tiles = tiles_ + at.wgt;
    const int8_t** slice = &slices_[tap_count_ * p.columns.size];
    for (const Tap& tap : p.taps) {
      taps_[tap_count_++] = {0, first_value + tap.inp, int32_t(slice - slices_.data()), 0};
      for (const Column& column : p.columns)
        *slice++ = tiles[column.tile + tap.tile] + (column.byte + tap.byte);
    }
    steps_ += plan_->steps;
  }

  // Moves the GEMMs that read any of these values of INP to a copy of their inputs. `copy(values)`
  // returns where that starts, or zero if it made none. False if the product must be done now.
  template <class Copy>
  bool rescue(const Stretch& doomed, Copy copy) {
    for (size_t at = risks_; at--;) {
      const auto [first_value, first_tap] = at_risk_[at];
      const Stretch values = stretch(first_value, plan_->inp_values);
      if (!values.meets(doomed)) continue;
      const size_t aside = has_room() ? copy(values) : 0;
      if (!aside) return false;
      for (size_t t = 0; t < plan_->products[0].taps.size; ++t)
        taps_[first_tap + t].inp += aside - first_value;
      at_risk_[at] = at_risk_[--risks_];
      has_rescued_ = true;
    }
    return true;
  }

  void clear() {
    plan_ = nullptr;
    steps_ = tap_count_ = risks_ = has_rescued_ = 0;
  }

 private:
  static constexpr size_t kFewestRows = 3;  // With fewer, joining costs more than it saves.
  static constexpr size_t kMostColumns = 16;

  // A GEMM whose inputs are still in INP.
  struct Risk {
    uint32_t first_value, first_tap;
  };

  // Joining ends with a full panel, since the sums must then go to the accumulator anyway.
  bool has_room() const { return tap_count_ + plan_->products[0].taps.size <= most_taps_; }

  const size_t lanes_;
  const int8_t* const* const tiles_;

  const Plan* plan_ = nullptr;
  bool has_rescued_ = false;
  uint64_t steps_ = 0;
  size_t tap_count_ = 0, most_taps_ = 0, risks_ = 0;
  std::array<Column, kMostColumns> columns_;
  std::array<Tap, kMostTaps> taps_;
  std::array<Risk, kMostTaps> at_risk_;
  std::array<const int8_t*, kMostColumns * kMostTaps> slices_;
};

}  // namespace vtasim::fsim
