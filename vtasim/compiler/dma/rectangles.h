// Covering a set of scratchpad cells with few of the rectangles that one instruction moves.
#pragma once

#include <optional>
#include <tuple>

#include "vtasim/compiler/dma/cells.h"

namespace vtasim::compiler {

struct Limits {
  int64_t rows, size, stride, pad;
};

// As `Transfer` in matcher.py.
struct Transfer {
  int64_t sram_base, dram_base, y_size, x_size, x_stride;
  int64_t y_pad_0 = 0, y_pad_1 = 0, x_pad_0 = 0, x_pad_1 = 0;
  bool from_pad_value = false;

  bool reads_buffer() const { return y_size > 0 && !from_pad_value; }
  int64_t dram_end() const { return dram_base + (y_size - 1) * x_stride + x_size; }
  int64_t sram_end() const {
    return sram_base + (y_pad_0 + y_size + y_pad_1) * (x_pad_0 + x_size + x_pad_1);
  }
};

// Data that is contiguous on both sides, and the number of pad cells that touch each end.
struct Run {
  int64_t sram, dram, length, before, after;
};

inline std::vector<Run> data_runs(const std::vector<Cell>& cells, int64_t longest) {
  std::vector<Run> runs;
  int64_t pads = 0;  // In the stretch before, if that touches this one.
  for (size_t first = 0, end; first < cells.size(); first = end) {
    const Cell& head = cells[first];
    auto carries_on = [&](const Cell& cell, int64_t distance) {
      return cell.sram == head.sram + distance && cell.is_pad() == head.is_pad() &&
             (head.is_pad() || cell.dram == head.dram + distance);
    };
    for (end = first + 1; end < cells.size() && carries_on(cells[end], end - first);) end++;
    const int64_t length = end - first;
    const bool touches = first && cells[first - 1].sram + 1 == head.sram;
    if (head.is_pad()) {
      if (touches) runs.back().after = length;
      pads = length;
      continue;
    }
    for (int64_t done = 0, piece; done < length; done += piece, pads = 0) {
      piece = length - done <= longest ? length - done : (longest + 1) / 2;
      runs.push_back({head.sram + done, head.dram + done, piece, touches ? pads : 0, 0});
    }
  }
  return runs;
}

// How many of the `count` runs from `head` have one length, one DRAM stride and one all-pad gap.
inline int64_t regular_rows(const Run* head, int64_t count, const Limits& limits) {
  if (count == 1) return 1;
  const int64_t gap = head->after, stride = head[1].dram - head->dram;
  if (gap > 2 * limits.pad || stride < 0 || stride > limits.stride) return 1;
  int64_t rows = 1;
  for (; rows < std::min(count, limits.rows); rows++) {
    const Run &row = head[rows - 1], &next = head[rows];
    if (next.sram != row.sram + head->length + gap || next.dram != row.dram + stride ||
        next.length != head->length || row.after != gap)
      break;
  }
  return rows;
}

// The pad cells that lie before some rows and after them, and the widest pad that a field holds.
struct Margins {
  int64_t lead, trail, most;

  // The rectangle with these side pads, and as many pad rows as there is room for.
  Transfer padded(const Run& row, int64_t rows, int64_t stride, int64_t left, int64_t right) const {
    const int64_t width = left + row.length + right;
    const int64_t top = std::min((lead - left) / width, most);
    const int64_t bottom = std::min((trail - right) / width, most);
    const int64_t base = row.sram - left - top * width;
    return {base, row.dram, rows, row.length, stride, top, bottom, left, right};
  }
};

// Leading pads come first: those left behind need a fill, while the next may take the rest.
inline void keep_furthest(std::optional<Transfer>& best, const Transfer& option) {
  auto reach = [](const Transfer& t) { return std::make_tuple(t.sram_base, -t.sram_end()); };
  if (!best || reach(option) < reach(*best)) best = option;
}

inline std::optional<Transfer> rectangle(const Run* head, int64_t rows, int64_t lead, int64_t most) {
  const Margins margins{lead, head[rows - 1].after, most};
  const int64_t gap = head->after, stride = head[1].dram - head->dram;
  const int64_t least_left = std::max<int64_t>(0, gap - std::min(margins.trail, most));
  std::optional<Transfer> best;
  for (int64_t left = least_left; left <= std::min({gap, lead, most}); left++)
    keep_furthest(best, margins.padded(*head, rows, stride, left, gap - left));
  return best;
}

inline Transfer single_run(Run run, int64_t lead, int64_t most) {
  const Margins margins{lead, run.after, most};
  const int64_t longer = std::max(lead, run.after), length = run.length;
  if (longer <= most) return margins.padded(run, 1, length, lead, run.after);
  // Rows with no pad between them look like one run: find a width that whole pad rows share.
  if (const int64_t width = std::gcd(length, std::gcd(lead, run.after)); longer <= width * most) {
    run.length = width;
    return margins.padded(run, length / width, width, 0, 0);
  }
  std::optional<Transfer> best;
  for (int64_t left = 0; left <= std::min(lead, most); left++)
    for (int64_t right = 0; right <= std::min(run.after, most); right++)
      keep_furthest(best, margins.padded(run, 1, length, left, right));
  return *best;
}

// Rectangles that move every data cell, taking in what pad cells they can. The cells must rise
// strictly in the scratchpad. No rectangle touches a cell that is not listed.
inline std::vector<Transfer> cover(const std::vector<Cell>& cells, const Limits& limits) {
  const std::vector<Run> runs = data_runs(cells, limits.size);
  std::vector<Transfer> transfers;
  for (size_t first = 0; first < runs.size();) {
    const Run* head = &runs[first];
    int64_t lead = head->before, rows = regular_rows(head, runs.size() - first, limits);
    if (first) lead = std::min(lead, head->sram - transfers.back().sram_end());
    std::optional<Transfer> found;
    if (rows > 1) found = rectangle(head, rows, lead, limits.pad);
    // Without its last row, a rectangle has the gap before that row to use as its right pad.
    if (!found && --rows > 1) found = rectangle(head, rows, lead, limits.pad);
    transfers.push_back(found ? *found : single_run(*head, lead, limits.pad));
    first += found ? rows : 1;
  }
  return transfers;
}

struct Hole {
  int64_t start, length;
};

// What to fill, before the transfers run, so that every pad cell is written. A hole runs on over
// as many as `bridge` cells that a transfer will write anyway.
inline std::vector<Hole> holes(const std::vector<Cell>& cells, const std::vector<Transfer>& transfers,
                               int64_t bridge, int64_t longest) {
  std::vector<Hole> whole, pieces;
  size_t begun = 0, last_missed = 0;
  for (size_t at = 0; at < cells.size(); at++) {
    if (!cells[at].is_pad()) continue;
    const int64_t sram = cells[at].sram, distance = sram - cells[last_missed].sram;
    while (begun < transfers.size() && transfers[begun].sram_base <= sram) begun++;
    if (begun && sram < transfers[begun - 1].sram_end()) continue;
    if (whole.empty() || distance != int64_t(at - last_missed) || distance > bridge + 1)
      whole.push_back({sram, 1});
    else
      whole.back().length += distance;
    last_missed = at;
  }
  for (const Hole& hole : whole)
    for (int64_t done = 0; done < hole.length; done += longest)
      pieces.push_back({hole.start + done, std::min(longest, hole.length - done)});
  return pieces;
}

}  // namespace vtasim::compiler
