// Work on the accumulator that has been checked and counted, but is not done yet. Programs take
// turns among a few tiles, so it is kept by tile. No tile's work depends on another's.
#pragma once

#include "tile_work.h"

namespace vtasim::fsim {

// Room after INP for the inputs that are copied aside.
constexpr size_t kRescueBytes = 64 * 1024;

class Backlog {
 public:
  // `tiles` is the whole of WGT.
  Backlog(const Design& design, const Kernel& kernel, DataPath& path, const int8_t* const* tiles)
      : path_(path),
        value_bytes_(kernel.inp_bytes),
        inp_values_(design.depth[kInp] * path.lanes()) {
    works_.reserve(kMostTiles);
    while (works_.size() < kMostTiles) works_.emplace_back(path, tiles);
  }

  void add(const Pass& pass) { work_on(tile_of(pass), operands_of(pass)).add(pass); }

  // The plan must last until the next `finish`.
  [[gnu::noinline]] void add(const Plan& plan, const Indices& at) {
    work_on(tile_of(plan, at), {}).add(plan, at);
  }

  // Call this before these elements of INP change.
  void before_inputs_change(const Stretch& elements) {
    if (used_) rescue(elements);
  }

  // Call this before anything else reads or writes these elements of ACC.
  void finish(const Stretch& elements) {
    for (TileWork& work : in_use())
      if (work.tile().meets(elements) || work.operands().meets(elements)) work.finish();
    while (used_ && works_[used_ - 1].tile().empty()) --used_;
  }

  void finish() {
    for (TileWork& work : in_use()) work.finish();
    used_ = 0;
  }

 private:
  static constexpr size_t kMostTiles = 4;

  struct Works {
    TileWork *first, *last;
    TileWork* begin() const { return first; }
    TileWork* end() const { return last; }
  };

  Works in_use() { return {works_.data(), works_.data() + used_}; }

  // Finishes whatever else depends on the tile, or writes the operands.
  TileWork& work_on(const Stretch& tile, const Stretch& operands) {
    TileWork *same = nullptr, *idle = nullptr;
    for (TileWork& work : in_use()) {
      if (work.tile() == tile) {
        same = &work;
        continue;
      }
      if (work.tile().meets(tile) || work.operands().meets(tile) || work.tile().meets(operands))
        work.finish();
      if (work.tile().empty()) idle = &work;
    }
    if (same || idle) return *(same ? same : idle);
    if (used_ == kMostTiles) finish();
    return works_[used_++];
  }

  [[gnu::noinline]] void rescue(const Stretch& elements) {
    const Stretch doomed{elements.begin * path_.lanes(), elements.end * path_.lanes()};
    Stretch copied;
    size_t aside = 0;
    for (TileWork& work : in_use()) {
      const bool rescued = work.product().rescue(doomed, [&](const Stretch& values) {
        // Tiles that take turns often share their inputs.
        if (values != copied) copied = values, aside = copy_aside(values);
        return aside;
      });
      if (!rescued) return finish();
    }
  }

  // Returns the value of INP at which the copy starts, or zero if there is no room.
  size_t copy_aside(const Stretch& values) {
    const auto has_rescued = [](TileWork& work) { return work.product().has_rescued(); };
    if (std::none_of(in_use().begin(), in_use().end(), has_rescued)) copied_bytes_ = 0;
    const size_t bytes = (values.end - values.begin) * value_bytes_;
    if (copied_bytes_ + bytes > kRescueBytes) return 0;
    const size_t aside = inp_values_ + copied_bytes_ / value_bytes_;
    path_.copy_inputs(aside, values);
    copied_bytes_ += (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
    return aside;
  }

  DataPath& path_;
  const size_t value_bytes_, inp_values_;
  std::vector<TileWork> works_;
  size_t used_ = 0;  // Works after this many are idle.
  size_t copied_bytes_ = 0;
};

}  // namespace vtasim::fsim
