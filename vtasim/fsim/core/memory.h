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
// For `__builtin_prefetch`. The first level is full of a product's own operands.
constexpr int kSecondLevel = 2;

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

template <class T>
struct Span {
  const T* data = nullptr;
  size_t size = 0;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
  const T& operator[](size_t index) const { return data[index]; }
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

}  // namespace vtasim::fsim
