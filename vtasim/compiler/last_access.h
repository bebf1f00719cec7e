// Remembers, for every address, the latest instruction that touched it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace vtasim::compiler {

constexpr int32_t kNever = -1;

struct Range {
  uint64_t begin = 0, end = 0;
  bool empty() const { return begin >= end; }
};

// A sorted list of stretches. It is cut into pages, so that no insertion moves many of them.
class LastAccess {
 public:
  int32_t latest(Range range) const {
    int32_t found = kNever;
    if (range.empty() || is_untouched_) return found;
    for (auto [page, at] = holding(range.begin); page < pages_.size(); page++, at = 0)
      for (const Page& stretches = pages_[page]; at < stretches.size(); at++) {
        if (stretches[at].begin >= range.end) return found;
        found = std::max(found, stretches[at].instruction);
      }
    return found;
  }

  void record(Range range, int32_t instruction) {
    if (range.empty()) return;
    is_untouched_ = false;
    const auto [page, at] = split(range.begin);
    Page& stretches = pages_[page];
    if (at + 1 == stretches.size() || stretches[at + 1].begin != range.end) {
      const auto [last_page, last] = split(range.end);
      const auto after = stretches.begin() + at + 1;
      if (last_page == page) {
        stretches.erase(after, stretches.begin() + last);
      } else {
        stretches.erase(after, stretches.end());
        pages_[last_page].erase(pages_[last_page].begin(), pages_[last_page].begin() + last);
        pages_.erase(pages_.begin() + page + 1, pages_.begin() + last_page);
        halve_if_full(page + 1);
      }
    }
    pages_[page][at].instruction = instruction;
    halve_if_full(page);
  }

 private:
  static constexpr size_t kPageLength = 128;

  // It holds from its address up to the next one's.
  struct Stretch {
    uint64_t begin;
    int32_t instruction;
  };
  using Page = std::vector<Stretch>;
  struct Place {
    size_t page, at;
  };

  // The last of these whose address is at most the given one.
  template <class Items, class Address>
  static size_t last_up_to(const Items& items, uint64_t address, Address address_of) {
    size_t found = 0;
    for (size_t left = items.size(); left > 1; left -= left / 2)
      found += address_of(items[found + left / 2]) <= address ? left / 2 : 0;
    return found;
  }

  Place holding(uint64_t address) const {
    const size_t page = last_up_to(pages_, address, [](const Page& p) { return p[0].begin; });
    return {page, last_up_to(pages_[page], address, [](const Stretch& s) { return s.begin; })};
  }

  // The stretch that begins at this address, made if there was none.
  Place split(uint64_t address) {
    const auto [page, at] = holding(address);
    Page& stretches = pages_[page];
    if (stretches[at].begin == address) return {page, at};
    stretches.insert(stretches.begin() + at + 1, {address, stretches[at].instruction});
    return {page, at + 1};
  }

  void halve_if_full(size_t page) {
    Page& full = pages_[page];
    if (full.size() <= kPageLength) return;
    Page upper(full.begin() + kPageLength / 2, full.end());
    full.resize(kPageLength / 2);
    pages_.insert(pages_.begin() + page + 1, std::move(upper));
  }

  std::vector<Page> pages_{Page{{0, kNever}}};
  bool is_untouched_ = true;
};

}  // namespace vtasim::compiler
