// DRAM as a program sees it, and the storage behind the scratchpads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

namespace vtasim::fsim {

constexpr size_t kLineBytes = 64;  // of the host's cache

// Uninitialised and aligned to a cache line.
template <class T>
class Storage {
 public:
  explicit Storage(size_t size)
      : size_(size), data_(static_cast<T*>(::operator new(size * sizeof(T), kAlignment))) {}

  T* data() const { return data_.get(); }
  size_t size() const { return size_; }
  void fill_bytes(uint8_t byte) { std::memset(data(), byte, size_ * sizeof(T)); }

 private:
  static constexpr std::align_val_t kAlignment{kLineBytes};
  struct Release {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };

  size_t size_;
  std::unique_ptr<T, Release> data_;
};

// From `begin` up to `end`. An empty one meets nothing.
struct Stretch {
  size_t begin = SIZE_MAX, end = 0;

  bool empty() const { return begin >= end; }
  bool meets(const Stretch& other) const { return begin < other.end && other.begin < end; }
  bool operator==(const Stretch& other) const { return begin == other.begin && end == other.end; }
  bool operator!=(const Stretch& other) const { return !(*this == other); }
  void cover(const Stretch& other) {
    begin = std::min(begin, other.begin), end = std::max(end, other.end);
  }
};

inline Stretch stretch(size_t first, size_t count) { return {first, first + count}; }

struct Segment {
  uint64_t address, size;
  int8_t* data;
};

class Dram {
 public:
  explicit Dram(std::vector<Segment> segments) : segments_(std::move(segments)) {
    std::sort(segments_.begin(), segments_.end(), [](auto& a, auto& b) {
      return std::pair(a.address, a.size) < std::pair(b.address, b.size);
    });
  }

  // Null unless one segment holds all the bytes. `hint` is the one to try first, and is updated.
  int8_t* find(uint64_t address, uint64_t size, size_t& hint) const {
    if (!holds(hint, address, size)) {
      const auto after =
          std::upper_bound(segments_.begin(), segments_.end(), address,
                           [](uint64_t a, const Segment& s) { return a < s.address; });
      hint = after - segments_.begin() - 1;
      if (!holds(hint, address, size)) return nullptr;
    }
    return segments_[hint].data + (address - segments_[hint].address);
  }

 private:
  bool holds(size_t index, uint64_t address, uint64_t size) const {
    return index < segments_.size() && address >= segments_[index].address &&
           address + size <= segments_[index].address + segments_[index].size;
  }

  std::vector<Segment> segments_;
};

// The weight scratchpad. Kernels repack weights as they use them, so a LOAD copies nothing: it
// borrows its tiles where they lie in DRAM, until something is about to change them there.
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
    loans_ = {};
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
    loans_.tiles.cover(stretch(first, (rows - 1) * stride + count));
    loans_.bytes.cover(stretch(uintptr_t(from), ((rows - 1) * from_stride + count) * bytes));
  }

  bool may_have_borrowed(const int8_t* at, size_t size) const {
    return loans_.bytes.meets(stretch(uintptr_t(at), size));
  }

  // Copies every borrowed tile, so that DRAM may change or go away.
  void settle() {
    for (size_t index = loans_.tiles.begin; index < loans_.tiles.end; ++index) {
      int8_t* own = owned_.data() + index * tile_bytes_;
      if (tiles_[index] != own) std::memcpy(own, tiles_[index], tile_bytes_);
      tiles_[index] = own;
    }
    loans_ = {};
  }

 private:
  struct Loans {
    Stretch tiles, bytes;
  };

  size_t tile_bytes_;
  Storage<int8_t> owned_, zero_;
  std::vector<const int8_t*> tiles_;
  Loans loans_;
};

}  // namespace vtasim::fsim
