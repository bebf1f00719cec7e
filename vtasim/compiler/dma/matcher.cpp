#include "vtasim/compiler/dma/matcher.h"

#include <nanobind/stl/tuple.h>

namespace vtasim::compiler {
namespace {

// A store may send one accumulator to several places: each repeat is covered on its own.
std::vector<Transfer> stores(const std::vector<Cell>& cells, const Limits& limits) {
  std::vector<std::vector<Cell>> repeats;
  for (size_t at = 0, repeat = 0; at < cells.size(); at++) {
    repeat = at && cells[at].sram == cells[at - 1].sram ? repeat + 1 : 0;
    if (repeat == repeats.size()) repeats.emplace_back();
    repeats[repeat].push_back(cells[at]);
  }
  std::vector<Transfer> transfers;
  for (const auto& repeat : repeats)
    for (const Transfer& transfer : cover(repeat, limits)) transfers.push_back(transfer);
  return transfers;
}

std::vector<Transfer> loads(const std::vector<Cell>& cells, const Rules& rules) {
  const Limits& limits = rules.limits;
  const std::vector<Transfer> moves = cover(cells, limits);
  std::vector<Transfer> transfers;
  if (limits.pad)
    for (const Hole& hole : holes(cells, moves, cells.size(), limits.size))
      transfers.push_back({hole.start, 0, 0, hole.length, 0, 1});
  else
    for (const Hole& hole : holes(cells, moves, rules.bridge, limits.rows))
      transfers.push_back({hole.start, 0, hole.length, 1, 0, 0, 0, 0, 0, true});
  transfers.insert(transfers.end(), moves.begin(), moves.end());
  return transfers;
}

nb::tuple match_one(nb::handle copy, const nb::dict& outer, nb::handle rules) {
  const Plan plan = match(Nests(copy, outer, 1).in_row(0), Rules(rules));
  nb::list transfers, partial;
  for (const Transfer& t : plan.transfers)
    transfers.append(nb::make_tuple(t.sram_base, t.dram_base, t.y_size, t.x_size, t.x_stride,
                                    t.y_pad_0, t.y_pad_1, t.x_pad_0, t.x_pad_1, t.from_pad_value));
  for (const Cell& cell : plan.partial)
    partial.append(nb::make_tuple(cell.sram, cell.dram, cell.first_lane, cell.end_lane));
  const auto& [kind, element, point, other_point] = plan.fault;
  return nb::make_tuple(transfers, partial, nb::make_tuple(int(kind), element, point, other_point));
}

}  // namespace

Rules::Rules(nb::handle rules) {
  using Fields = std::tuple<int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, bool>;
  std::tie(limits.rows, limits.size, limits.stride, limits.pad, bridge, depth, lanes, stores) =
      nb::cast<Fields>(rules);
}

Plan match(const Nest& nest, const Rules& rules) {
  Plan plan;
  std::vector<Cell> cells = points_of(nest, rules.lanes);
  if ((plan.fault = bounds_fault(cells, rules.depth)).kind) return plan;
  if ((plan.fault = make_distinct(cells, rules.stores)).kind) return plan;
  for (const Cell& cell : cells)
    if (!cell.is_pad() && cell.end_lane - cell.first_lane < rules.lanes) plan.partial.push_back(cell);
  plan.transfers = rules.stores ? stores(cells, rules.limits) : loads(cells, rules);
  return plan;
}

Nests::Nests(nb::handle copy, const nb::dict& outer, size_t rows) {
  nb::dict places;
  for (nb::handle loop : copy.attr("loops").attr("items")()) {
    places[nb::object(loop[0])] = nest.extents.size();
    nest.extents.push_back(nb::cast<int64_t>(loop[1]));
  }
  auto read = [&](nb::handle affine) {
    Linear index{0, 0, std::vector<int64_t>(nest.extents.size())};
    const nb::object constant = nb::getattr(affine, "constant", affine);
    std::vector<int64_t>& origin = origins.emplace_back(rows, nb::cast<int64_t>(constant));
    for (nb::handle term : nb::getattr(affine, "terms", nb::tuple())) {
      const nb::object name = term[0];
      const int64_t factor = nb::cast<int64_t>(term[1]);
      if (places.contains(name)) {
        index.steps[nb::cast<size_t>(places[name])] += factor;
      } else if (name.equal(nb::str("lane"))) {
        index.lane_step += factor;
      } else {
        const Column values(outer[name], rows);
        for (size_t row = 0; row < rows; row++) origin[row] += factor * values[row];
      }
    }
    return index;
  };
  nest.sram = read(copy.attr("sram"));
  nest.dram = read(copy.attr("dram"));
  for (nb::handle guard : copy.attr("guards")) nest.guards.push_back(read(guard.attr("margin")));
  for (nb::handle pad : copy.attr("pad_if")) nest.pads.push_back(read(pad.attr("margin")));
}

Linear& Nests::index(size_t number) {
  if (number < 2) return number ? nest.dram : nest.sram;
  number -= 2;
  return number < nest.guards.size() ? nest.guards[number] : nest.pads[number - nest.guards.size()];
}

const Nest& Nests::in_row(size_t row) {
  for (size_t number = 0; number < origins.size(); number++) index(number).origin = origins[number][row];
  return nest;
}

}  // namespace vtasim::compiler

VTASIM_BINDINGS(matcher, module) { module.def("match", &vtasim::compiler::match_one); }
