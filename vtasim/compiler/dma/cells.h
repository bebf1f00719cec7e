// Listing the scratchpad cells that a copy's loop nest moves.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace vtasim::compiler {

// An index, by its value at the nest's first point and its step along each loop and each lane.
struct Linear {
  int64_t origin = 0, lane_step = 0;
  std::vector<int64_t> steps;
};

// A point moves if no guard is negative. A lane is padding if some one of `pads` is not negative.
struct Nest {
  std::vector<int64_t> extents;
  Linear sram, dram;
  std::vector<Linear> guards, pads;
};

// The lanes from `first_lane` up to `end_lane` hold data, and the others padding.
struct Cell {
  int64_t sram, dram;
  int32_t point;
  int16_t first_lane, end_lane;

  bool is_pad() const { return first_lane == end_lane; }
};

// matcher.py has the words for each.
enum FaultKind { kSound, kPastScratchpad, kBeforeScratchpad, kBeforeBuffer, kWrittenTwice };
struct Fault {
  FaultKind kind = kSound;
  int64_t element = 0, point = 0, other_point = 0;
};

// Calls `visit(point, value)` for each point of the nest, in order.
template <class Visit>
void for_each_value(const std::vector<int64_t>& extents, const Linear& index, Visit visit) {
  if (extents.empty()) return visit(0, index.origin);
  if (std::count(extents.begin(), extents.end(), 0)) return;
  const size_t last = extents.size() - 1;
  const int64_t length = extents[last], step = index.steps[last];
  std::vector<int64_t> counters(last);
  for (int64_t point = 0, start = index.origin;; point += length) {
    for (int64_t at = 0; at < length; at++) visit(point + at, start + at * step);
    size_t loop = last;
    for (; loop && ++counters[loop - 1] == extents[loop - 1]; loop--) {
      counters[loop - 1] = 0;
      start -= (extents[loop - 1] - 1) * index.steps[loop - 1];
    }
    if (!loop) return;
    start += index.steps[loop - 1];
  }
}

// Takes from the cell's data the lanes at which `margin + lane * step` is not negative.
inline void pad_lanes(Cell& cell, int64_t margin, int64_t step) {
  int64_t first = cell.first_lane, end = cell.end_lane;
  if (step > 0) end = std::min(end, margin >= 0 ? 0 : (step - 1 - margin) / step);
  else if (margin >= 0) first = step ? std::max(first, margin / -step + 1) : end;
  if (first >= end) first = end = 0;
  cell.first_lane = first, cell.end_lane = end;
}

inline std::vector<Cell> points_of(const Nest& nest, int16_t lanes) {
  const auto& extents = nest.extents;
  const bool is_empty = std::count(extents.begin(), extents.end(), 0);
  std::vector<Cell> cells(
      std::accumulate(extents.begin(), extents.end(), int64_t{!is_empty}, std::multiplies<>()));
  for_each_value(extents, nest.sram,
                 [&](int64_t at, int64_t sram) { cells[at] = {sram, 0, int32_t(at), 0, lanes}; });
  for_each_value(extents, nest.dram, [&](int64_t at, int64_t dram) { cells[at].dram = dram; });
  for (const Linear& pad : nest.pads)
    for_each_value(extents, pad,
                   [&](int64_t at, int64_t margin) { pad_lanes(cells[at], margin, pad.lane_step); });
  if (nest.guards.empty()) return cells;
  constexpr int32_t kLeftOut = -1;
  for (const Linear& guard : nest.guards)
    for_each_value(extents, guard, [&](int64_t at, int64_t margin) {
      if (margin < 0) cells[at].point = kLeftOut;
    });
  auto is_left_out = [](const Cell& cell) { return cell.point == kLeftOut; };
  cells.erase(std::remove_if(cells.begin(), cells.end(), is_left_out), cells.end());
  return cells;
}

inline Fault bounds_fault(const std::vector<Cell>& cells, int64_t depth) {
  int64_t highest = 0, lowest = 0, lowest_dram = 0;
  for (const Cell& cell : cells) {
    highest = std::max(highest, cell.sram), lowest = std::min(lowest, cell.sram);
    if (!cell.is_pad()) lowest_dram = std::min(lowest_dram, cell.dram);
  }
  if (highest >= depth) return {kPastScratchpad, highest};
  if (lowest < 0) return {kBeforeScratchpad, lowest};
  return lowest_dram < 0 ? Fault{kBeforeBuffer, lowest_dram} : Fault{};
}

inline void sort_by(std::vector<Cell>& cells, int64_t Cell::*index) {
  auto is_before = [=](const Cell& a, const Cell& b) { return a.*index < b.*index; };
  if (!std::is_sorted(cells.begin(), cells.end(), is_before))
    std::stable_sort(cells.begin(), cells.end(), is_before);
}

// Leaves the cells in scratchpad order, without those that repeat an earlier one.
inline Fault make_distinct(std::vector<Cell>& cells, bool stores) {
  int64_t Cell::*target = stores ? &Cell::dram : &Cell::sram;
  int64_t Cell::*source = stores ? &Cell::sram : &Cell::dram;
  sort_by(cells, target);
  auto repeats = [=](const Cell& a, const Cell& b) { return a.*target == b.*target; };
  const auto first = std::adjacent_find(cells.begin(), cells.end(), repeats);
  const auto clash = std::adjacent_find(first, cells.end(), [=](const Cell& a, const Cell& b) {
    const bool same_lanes = a.first_lane == b.first_lane && a.end_lane == b.end_lane;
    return repeats(a, b) && !(same_lanes && (a.is_pad() || a.*source == b.*source));
  });
  if (clash != cells.end()) return {kWrittenTwice, *clash.*target, clash[0].point, clash[1].point};
  cells.erase(std::unique(first, cells.end(), repeats), cells.end());
  if (stores) sort_by(cells, &Cell::sram);
  return {};
}

}  // namespace vtasim::compiler
