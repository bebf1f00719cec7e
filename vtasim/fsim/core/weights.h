// The weight scratchpad. Kernels repack weights as they use them, so a LOAD copies nothing: it
// borrows its tiles where they lie in DRAM, until something is about to change them there.
#pragma once

#include "tape.h"

namespace vtasim::fsim {

class Weights {
 public:
  Weights(size_t depth, size_t tile_bytes)
      : tile_bytes_(tile_bytes), owned_(depth * tile_bytes), zero_(tile_bytes), tiles_(depth) {
    zero_.fill_bytes(0);
    reset();
  }

  const int8_t* const* tiles() const { return tiles_.data(); }

  void reset() {
    clear(0, tiles_.size());
    borrowed_ = {}, gap_ = kEverywhere;
  }

  void clear(size_t first, size_t count) {
    std::fill_n(tiles_.data() + first, count, zero_.data());
  }

  // `rows` runs of `count` tiles; the strides count tiles.
  void borrow(size_t first, size_t rows, size_t count, size_t stride, const int8_t* from,
              size_t from_stride) {
    const size_t bytes = tile_bytes_;
    for (size_t y = 0; y < rows; ++y) {
      const int8_t** to = tiles_.data() + first + y * stride;
      const int8_t* tile = from + y * from_stride * bytes;
      for (size_t x = 0; x < count; ++x, tile += bytes) to[x] = tile;
    }
    borrowed_.cover(stretch(first, (rows - 1) * stride + count));
    narrow_gap(stretch(uintptr_t(from), ((rows - 1) * from_stride + count) * bytes));
  }

  // Room of the scratchpad's own for these tiles. Nothing may still need what it held.
  int8_t* own(size_t first, size_t count) {
    for (size_t index = first; index < first + count; ++index)
      tiles_[index] = owned_.data() + index * tile_bytes_;
    return owned_.data() + first * tile_bytes_;
  }

  // Whether no tile from among these addresses can have been borrowed since `make_way`.
  bool surely_avoids(const Stretch& bytes) const {
    return gap_.begin <= bytes.begin && bytes.end <= gap_.end;
  }

  // Copies the borrowed tiles that lie among these addresses, so that DRAM may change there.
  void make_way(const Stretch& bytes, const Recorder& recorder) {
    gap_ = kEverywhere, latest_store_ = bytes.begin;
    for (size_t index = borrowed_.begin; index < borrowed_.end; ++index) {
      const int8_t* tile = tiles_[index];
      int8_t* own = owned_.data() + index * tile_bytes_;
      const Stretch loan = stretch(uintptr_t(tile), tile_bytes_);
      if (tile == own || tile == zero_.data()) continue;
      if (!loan.meets(bytes)) {
        narrow_gap(loan);
        continue;
      }
      recorder.perform(tile_bytes_, [=, size = tile_bytes_] { std::memcpy(own, tile, size); });
      tiles_[index] = own;
    }
  }

  // Copies every borrowed tile, so that DRAM may go away.
  void settle() { make_way(kEverywhere, {}), borrowed_ = {}; }

 private:
  static constexpr Stretch kEverywhere{0, SIZE_MAX};

  // It keeps the side of the latest store, since the next is mostly near it.
  void narrow_gap(const Stretch& loan) {
    if (loan.begin > latest_store_) {
      gap_.end = std::min(gap_.end, loan.begin);
    } else {
      gap_.begin = std::max(gap_.begin, loan.end);
    }
  }

  size_t tile_bytes_;
  Storage<int8_t> owned_, zero_;
  std::vector<const int8_t*> tiles_;
  Stretch borrowed_;  // of `tiles_`
  Stretch gap_;       // of the host's addresses
  uintptr_t latest_store_ = 0;
};

}  // namespace vtasim::fsim
