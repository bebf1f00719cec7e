// The inner loop of rehearsal.py. Steps come in the order that passes/expand.py gives them, and a
// statement starts once its unit is free and the other units are done with its slots.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <vector>

#include "vtasim/_native/bindings.h"

namespace vtasim::compiler {
namespace {

// From the end of a statement until another unit has its token. The compute unit must drain first.
constexpr std::array<double, kUnits> kTokenDelay = {1, 10, 1};

using Numbers = std::vector<int>;
using Node = std::tuple<Numbers, Numbers, std::vector<std::pair<int, bool>>>;
// Its unit, how many spans are around it, whether it is a load, each operand's ring and place in
// it, and the spans that its work grows with.
using Statement = std::tuple<int, int, bool, std::vector<std::pair<int, int>>, Numbers>;
// Its varying spans, its steady spans, and how many tiles take turns in it.
using RingShape = std::tuple<Numbers, Numbers, int>;
template <class Value>
using Table = nb::ndarray<const Value, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Results = nb::ndarray<double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

struct Axis {
  int64_t count, threads, groups, rank;
  double whole_share, last_share;  // The size of a whole tile and of the last, over the mean.
  int64_t group = 0, thread = 0;

  int64_t tile() const { return group * threads + thread; }
  double share() const { return tile() == count - 1 ? last_share : whole_share; }
};

struct Ring {
  int64_t sets, threads, tiles;
  // The axes that pick its set and its thread, and those along which a load would be a repeat.
  std::vector<const Axis*> counted, threaded, reused, shared;
  std::vector<std::array<double, kUnits>> done;  // For each slot, when each unit last was.

  std::array<double, kUnits>& slot(int place) {
    int64_t turn = 0, thread = 0;
    for (const Axis* axis : counted) turn = turn * axis->groups + axis->group;
    for (const Axis* axis : threaded) thread = thread * axis->threads + axis->thread;
    return done[uint32_t(turn * tiles + place) % uint32_t(sets) * threads + thread];
  }

  bool holds_it() const {
    for (const Axis* axis : reused)
      if (axis->group) return true;
    for (const Axis* axis : shared)
      if (axis->thread) return true;
    return false;
  }
};

class Rehearsal {
 public:
  Rehearsal(const std::vector<Node>& nodes, const std::vector<Statement>& statements,
            const std::vector<RingShape>& shapes)
      : nodes_(nodes), statements_(statements), shapes_(shapes), rings_(shapes.size()),
        nests_(nodes.size()), cycles_(statements.size()) {}

  double play(const Table<int64_t>& axes, const Table<int64_t>& rings, const Table<double>& cycles,
              size_t schedule) {
    axes_.clear();
    for (size_t row = 0; row < axes.shape(0); row += 4) {
      const int64_t extent = axes(row, schedule), tile = axes(row + 1, schedule);
      const int64_t threads = axes(row + 2, schedule), rank = axes(row + 3, schedule);
      const int64_t count = (extent + tile - 1) / tile, last = extent - (count - 1) * tile;
      const double mean = double(extent) / count;
      axes_.push_back({count, threads, (count + threads - 1) / threads, rank, tile / mean, last / mean});
    }
    for (size_t ring = 0; ring < rings_.size(); ring++)
      lay_out(rings_[ring], shapes_[ring], rings(2 * ring, schedule), rings(2 * ring + 1, schedule));
    for (size_t node = 0; node < nodes_.size(); node++) {
      nests_[node].clear();
      for (int span : std::get<0>(nodes_[node])) nests_[node].push_back(&axes_[span]);
      sort_outer_first(nests_[node]);
    }
    for (size_t row = 0; row < cycles_.size(); row++) cycles_[row] = cycles(row, schedule);
    free_.fill(0);
    loop(nodes_.size() - 1, 0);
    return *std::max_element(free_.begin(), free_.end());
  }

 private:
  template <class Pointers>
  static void sort_outer_first(Pointers& axes) {
    std::sort(axes.begin(), axes.end(), [](auto* a, auto* b) { return a->rank < b->rank; });
  }

  void lay_out(Ring& ring, const RingShape& shape, int64_t sets, int64_t reuse) {
    const auto& [varying, steady, tiles] = shape;
    ring.sets = sets, ring.threads = 1, ring.tiles = tiles;
    for (auto* list : {&ring.counted, &ring.threaded, &ring.reused, &ring.shared}) list->clear();
    for (int span : varying) {
      const Axis& axis = axes_[span];
      if (axis.groups > 1 && sets > 1) ring.counted.push_back(&axis);
      if (axis.threads > 1) ring.threaded.push_back(&axis);
      ring.threads *= axis.threads;
    }
    for (size_t bit = 0; bit < steady.size(); bit++) {
      const Axis& axis = axes_[steady[bit]];
      if (axis.groups > 1) (reuse >> bit & 1 ? ring.reused : ring.counted).push_back(&axis);
      if (axis.threads > 1) ring.shared.push_back(&axis);
    }
    sort_outer_first(ring.counted);
    ring.done.assign(sets * ring.threads, {});
  }

  void loop(size_t node, size_t level) {
    const std::vector<Axis*>& nest = nests_[node];
    if (level == nest.size()) {
      const Numbers& inner = std::get<1>(nodes_[node]);
      for (int child : inner) loop(child, 0);
      if (inner.empty()) each_thread(node, open_.size());
      return;
    }
    Axis& axis = *nest[level];
    open_.push_back(&axis);
    for (axis.group = 0; axis.group < axis.groups; axis.group++) loop(node, level + 1);
    open_.pop_back();
  }

  void each_thread(size_t node, size_t depth) {
    while (depth && open_[depth - 1]->threads == 1) depth--;
    if (!depth) return step(node);
    Axis& axis = *open_[depth - 1];
    for (axis.thread = 0; axis.thread < axis.threads && axis.tile() < axis.count; axis.thread++)
      each_thread(node, depth - 1);
  }

  void step(size_t node) {
    // A statement with this many spans around it, or more, is at its first or its last step.
    int begins = open_.size(), ends = open_.size();
    while (begins && open_[begins - 1]->tile() == 0) begins--;
    while (ends && open_[ends - 1]->tile() == open_[ends - 1]->count - 1) ends--;
    for (const auto& [number, at_end] : std::get<2>(nodes_[node])) {
      const auto& [unit, depth, loads, uses, spans] = statements_[number];
      if (depth < (at_end ? ends : begins)) continue;
      if (loads && rings_[uses[0].first].holds_it()) continue;
      std::array<double, kUnits>* slots[3];
      double start = free_[unit];
      for (size_t use = 0; use < uses.size(); use++) {
        slots[use] = &rings_[uses[use].first].slot(uses[use].second);
        for (int other = 0; other < kUnits; other++)
          if (other != unit) start = std::max(start, (*slots[use])[other]);
      }
      double cycles = cycles_[number];
      for (int span : spans) cycles *= axes_[span].share();
      free_[unit] = start + cycles;
      for (size_t use = 0; use < uses.size(); use++)
        (*slots[use])[unit] = free_[unit] + kTokenDelay[unit];
    }
  }

  const std::vector<Node>& nodes_;
  const std::vector<Statement>& statements_;
  const std::vector<RingShape>& shapes_;
  std::vector<Axis> axes_;
  std::vector<Ring> rings_;
  std::vector<std::vector<Axis*>> nests_;
  std::vector<Axis*> open_;
  std::vector<double> cycles_;
  std::array<double, kUnits> free_{};
};

// Each table has a column for each schedule. The last node is the kernel's body.
void rehearse(const std::vector<Node>& nodes, const std::vector<Statement>& statements,
              const std::vector<RingShape>& shapes, Table<int64_t> axes, Table<int64_t> rings,
              Table<double> cycles, Results results) {
  nb::gil_scoped_release released;
  Rehearsal rehearsal(nodes, statements, shapes);
  for (size_t schedule = 0; schedule < results.shape(0); schedule++)
    results(schedule) = rehearsal.play(axes, rings, cycles, schedule);
}

}  // namespace
}  // namespace vtasim::compiler

VTASIM_BINDINGS(rehearsal, module) { module.def("rehearse", &vtasim::compiler::rehearse); }
