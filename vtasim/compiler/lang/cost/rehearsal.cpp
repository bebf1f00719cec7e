// The inner loop of rehearsal.py. Steps come in the order that passes/expand.py gives them, and a
// statement starts once its unit is free and the other units are done with its slots.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <vector>

#include "vtasim/_native/bindings.h"

namespace vtasim::compiler {
namespace {

// From the end of a statement until another unit has its token. The compute unit must drain first.
constexpr std::array<double, kUnits> kTokenDelay = {1, 10, 1};
// A bound is a sum in another order than the rehearsal's, so it may round up where that does not.
constexpr double kBoundMargin = 1 - 1e-7;

using Numbers = std::vector<int>;
using Node = std::tuple<Numbers, Numbers, std::vector<std::pair<int, bool>>>;
// Its unit, how many spans are around it, whether it is a load, each operand's ring and place in
// it, and the spans that its work grows with.
using Statement = std::tuple<int, int, bool, std::vector<std::pair<int, int>>, Numbers>;
// Its varying spans, its steady spans, and how many tiles take turns in it.
using RingShape = std::tuple<Numbers, Numbers, int>;
using Table = nb::ndarray<const double, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Amounts = nb::ndarray<const double, nb::ndim<1>, nb::device::cpu>;
using Results = nb::ndarray<double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

struct Axis {
  int64_t count, threads, groups, rank;
  double whole_share, last_share;  // The size of a whole tile and of the last, over the mean.
  int depth = 0;                   // How many spans are around the statements within it.
  int64_t group = 0, thread = 0;

  int64_t tile() const { return group * threads + thread; }
  bool is_last() const { return tile() == count - 1; }
  double share() const { return is_last() ? last_share : whole_share; }
};

using Axes = std::vector<Axis*>;
using Times = std::array<double, kUnits>;

struct Ring {
  uint32_t sets, threads, tiles;
  // The axes that pick its set and its thread, and those along which a load would be a repeat.
  Axes counted, threaded, reused, shared;
  std::vector<Times> done;  // For each slot, when each unit last was.

  Times& slot(int place) {
    uint32_t turn = 0, thread = 0;
    for (const Axis* axis : threaded) thread = thread * axis->threads + axis->thread;
    if (sets == 1) return done[thread];
    for (const Axis* axis : counted) turn = turn * axis->groups + axis->group;
    turn = turn * tiles + place;
    return done[(sets == 2 ? turn & 1 : turn % sets) * threads + thread];
  }

  bool holds_it() const {
    for (const Axis* axis : reused)
      if (axis->group) return true;
    for (const Axis* axis : shared)
      if (axis->thread) return true;
    return false;
  }
};

// A statement under one schedule.
struct Work {
  double cycles;
  Axes ragged;
};

class Rehearsal {
 public:
  Rehearsal(const std::vector<Node>& nodes, const std::vector<Statement>& statements,
            const std::vector<RingShape>& shapes, size_t spans)
      : nodes_(nodes), statements_(statements), shapes_(shapes), axes_(spans),
        rings_(shapes.size()), nests_(nodes.size()), works_(statements.size()) {}

  // The amounts are in the order of `Script.amounts`. Gives the cycles, or stops once they are
  // sure to be over `enough`, and gives a lower bound of them as a negative number.
  double play(const double* amounts, double enough) {
    enough_ = enough / kBoundMargin;
    for (double& end : earliest_ends_) end = *amounts++;
    if ((is_beaten_ = bound() > enough_)) return -bound() * kBoundMargin;
    for (Axis& axis : axes_) {
      const int64_t extent = *amounts++, tile = *amounts++, threads = *amounts++, rank = *amounts++;
      const int64_t count = (extent + tile - 1) / tile, last = extent - (count - 1) * tile;
      const double mean = double(extent) / count;
      axis = {count, threads, (count + threads - 1) / threads, rank, tile / mean, last / mean};
    }
    for (size_t ring = 0; ring < rings_.size(); ring++, amounts += 2)
      lay_out(rings_[ring], shapes_[ring], amounts[0], amounts[1]);
    for (size_t number = 0; number < works_.size(); number++) {
      Work& work = works_[number];
      work.cycles = *amounts++;
      work.ragged.clear();
      for (int span : std::get<4>(statements_[number]))
        if (axes_[span].last_share != 1) work.ragged.push_back(&axes_[span]);
    }
    nest(nodes_.size() - 1, 0);
    free_.fill(0);
    loop(nodes_.size() - 1, 0);
    return is_beaten_ ? -bound() * kBoundMargin : *std::max_element(free_.begin(), free_.end());
  }

 private:
  double bound() const { return *std::max_element(earliest_ends_.begin(), earliest_ends_.end()); }

  static void sort_outer_first(Axes& axes) {
    std::sort(axes.begin(), axes.end(), [](Axis* a, Axis* b) { return a->rank < b->rank; });
  }

  void lay_out(Ring& ring, const RingShape& shape, int64_t sets, int64_t reuse) {
    const auto& [varying, steady, tiles] = shape;
    ring.sets = sets, ring.threads = 1, ring.tiles = tiles;
    for (auto* list : {&ring.counted, &ring.threaded, &ring.reused, &ring.shared}) list->clear();
    for (int span : varying) {
      Axis& axis = axes_[span];
      if (axis.groups > 1) ring.counted.push_back(&axis);
      if (axis.threads > 1) ring.threaded.push_back(&axis);
      ring.threads *= axis.threads;
    }
    for (size_t bit = 0; bit < steady.size(); bit++) {
      Axis& axis = axes_[steady[bit]];
      if (axis.groups > 1) (reuse >> bit & 1 ? ring.reused : ring.counted).push_back(&axis);
      if (axis.threads > 1) ring.shared.push_back(&axis);
    }
    sort_outer_first(ring.counted);
    ring.done.assign(sets * ring.threads, {});
  }

  // Puts each loop's axes in order, and leaves out those that have one tile.
  void nest(size_t node, int depth) {
    const auto& [spans, inner, cues] = nodes_[node];
    Axes& axes = nests_[node];
    axes.clear();
    depth += spans.size();
    for (int span : spans)
      if (axes_[span].count > 1) axes.push_back(&axes_[span]), axes.back()->depth = depth;
    sort_outer_first(axes);
    for (int child : inner) nest(child, depth);
  }

  void loop(size_t node, size_t level) {
    if (level == nests_[node].size()) {
      const Numbers& inner = std::get<1>(nodes_[node]);
      for (int child : inner) loop(child, 0);
      if (inner.empty()) each_thread(node, threaded_.size());
      return;
    }
    Axis& axis = *nests_[node][level];
    open_.push_back(&axis);
    if (axis.threads > 1) threaded_.push_back(&axis);
    for (axis.group = 0; axis.group < axis.groups && !is_beaten_; axis.group++) loop(node, level + 1);
    if (axis.threads > 1) threaded_.pop_back();
    open_.pop_back();
  }

  void each_thread(size_t node, size_t left) {
    if (!left) return step(node);
    Axis& axis = *threaded_[left - 1];
    for (axis.thread = 0; axis.thread < axis.threads && axis.tile() < axis.count; axis.thread++)
      each_thread(node, left - 1);
  }

  // The depth of the innermost open axis for which `is_at_end` does not hold.
  template <class Test>
  int depth_short_of(Test is_at_end) const {
    for (size_t at = open_.size(); at--;)
      if (!is_at_end(*open_[at])) return open_[at]->depth;
    return 0;
  }

  void step(size_t node) {
    // A statement with this many spans around it, or more, is at its first or its last step.
    const int begins = depth_short_of([](const Axis& axis) { return axis.tile() == 0; });
    const int ends = depth_short_of([](const Axis& axis) { return axis.is_last(); });
    for (const auto& [number, at_end] : std::get<2>(nodes_[node])) {
      const auto& [unit, depth, loads, uses, spans] = statements_[number];
      if (depth < (at_end ? ends : begins)) continue;
      if (loads && rings_[uses[0].first].holds_it()) continue;
      Times* slots[4];  // The most is for ROWS: its lines, its results, an operand and a table.
      const int next = (unit + 1) % kUnits, previous = (unit + 2) % kUnits;
      double start = free_[unit], cycles = works_[number].cycles;
      for (size_t use = 0; use < uses.size(); use++) {
        const Times& done = *(slots[use] = &rings_[uses[use].first].slot(uses[use].second));
        start = std::max(start, std::max(done[next], done[previous]));
      }
      for (const Axis* axis : works_[number].ragged) cycles *= axis->share();
      is_beaten_ |= (earliest_ends_[unit] += start - free_[unit]) > enough_;
      const double end = free_[unit] = start + cycles;
      for (size_t use = 0; use < uses.size(); use++) (*slots[use])[unit] = end + kTokenDelay[unit];
    }
  }

  const std::vector<Node>& nodes_;
  const std::vector<Statement>& statements_;
  const std::vector<RingShape>& shapes_;
  std::vector<Axis> axes_;
  std::vector<Ring> rings_;
  std::vector<Axes> nests_;
  Axes open_, threaded_;
  std::vector<Work> works_;
  Times free_{};
  Times earliest_ends_{};  // All of each unit's work, and its waits so far.
  double enough_ = 0;
  bool is_beaten_ = false;
};

// `schedules` has a row of amounts for each, and the last node is the kernel's body. `results`
// comes with what `play` has given before, or NaN. The other arguments are the fields of `Stop`.
void rehearse(const std::vector<Node>& nodes, const std::vector<Statement>& statements,
              const std::vector<RingShape>& shapes, size_t spans, Table schedules, Amounts setups,
              double margin, double limit, bool at_first, Results results) {
  nb::gil_scoped_release released;
  Rehearsal rehearsal(nodes, statements, shapes, spans);
  auto compete = [&](size_t at) {
    if (results(at) >= 0) limit = std::min(limit, margin * (results(at) + setups(at)));
  };
  for (size_t at = 0; at < results.shape(0); at++) compete(at);
  for (size_t at = 0; at < results.shape(0); at++) {
    const double enough = limit / kBoundMargin - setups(at);
    if (!(results(at) >= 0 || -results(at) > enough))
      results(at) = rehearsal.play(schedules.data() + at * schedules.shape(1), enough);
    if (at_first && results(at) >= 0 && results(at) + setups(at) <= limit) return;
    compete(at);
  }
}

}  // namespace
}  // namespace vtasim::compiler

VTASIM_BINDINGS(rehearsal, module) { module.def("rehearse", &vtasim::compiler::rehearse); }
