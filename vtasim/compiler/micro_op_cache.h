// Deciding where each kernel lies in the micro-op scratchpad, and when it is loaded.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace vtasim::compiler {

using MicroOps = std::vector<uint32_t>;

// Before the use numbered `before`, `length` micro-ops come from `offset` in the image.
struct Reload {
  size_t before, offset, length;
};

struct Placement {
  MicroOps image;
  std::vector<Reload> reloads;
  std::vector<uint32_t> begins;  // For each use.
};

class MicroOpCache {
 public:
  explicit MicroOpCache(size_t depth) : depth_(depth) {}

  // A number for this list of micro-ops; equal lists share one.
  int32_t kernel(const MicroOps& micro_ops) {
    const auto [entry, is_new] = numbers_.try_emplace(micro_ops, kernels_.size());
    if (is_new) kernels_.push_back(&entry->first), total_ += micro_ops.size();
    return entry->second;
  }

  size_t length(int32_t kernel) const { return kernels_[kernel]->size(); }

  // `uses` is the kernel of each GEMM and ALU instruction, in program order.
  Placement place(const std::vector<int32_t>& uses) const {
    return total_ <= depth_ ? all_at_once(uses) : in_windows(uses);
  }

 private:
  void append(MicroOps& image, int32_t kernel) const {
    image.insert(image.end(), kernels_[kernel]->begin(), kernels_[kernel]->end());
  }

  Placement all_at_once(const std::vector<int32_t>& uses) const {
    Placement placed;
    std::vector<uint32_t> begins;
    for (size_t kernel = 0; kernel < kernels_.size(); kernel++) {
      begins.push_back(placed.image.size());
      append(placed.image, kernel);
    }
    if (!uses.empty()) placed.reloads.push_back({0, 0, total_});
    for (int32_t kernel : uses) placed.begins.push_back(begins[kernel]);
    return placed;
  }

  // Each reload fetches the kernels of as many coming instructions as will fit together.
  Placement in_windows(const std::vector<int32_t>& uses) const {
    constexpr uint32_t kAbsent = UINT32_MAX;
    Placement placed;
    std::vector<uint32_t> begins(kernels_.size(), kAbsent);
    std::map<std::vector<int32_t>, size_t> offsets;
    for (size_t use = 0; use < uses.size();) {
      Reload reload{use, 0, 0};
      std::vector<int32_t> window;
      for (; use < uses.size(); use++) {
        const int32_t kernel = uses[use];
        if (begins[kernel] == kAbsent) {
          if (reload.length && reload.length + length(kernel) > depth_) break;
          begins[kernel] = reload.length;
          reload.length += length(kernel);
          window.push_back(kernel);
        }
        placed.begins.push_back(begins[kernel]);
      }
      const auto [entry, is_new] = offsets.try_emplace(window, placed.image.size());
      for (int32_t kernel : window) {
        if (is_new) append(placed.image, kernel);
        begins[kernel] = kAbsent;
      }
      reload.offset = entry->second;
      placed.reloads.push_back(reload);
    }
    return placed;
  }

  size_t depth_, total_ = 0;
  std::map<MicroOps, int32_t> numbers_;
  std::vector<const MicroOps*> kernels_;
};

}  // namespace vtasim::compiler
