#include "plan.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace vtasim::fsim {
namespace {

constexpr size_t kCacheBytes = size_t{32} << 20;
constexpr size_t kMaxOffsets = size_t{1} << 17;

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

// Cheap rather than strong: a collision costs a rebuild, never a wrong result.
uint64_t hash_of(Span<uint32_t> uops, const Loops& loops) {
  uint64_t sum = 0, hash = uint64_t{uops[0]} << 32 | uops.size;
  for (const uint32_t uop : uops) sum += uop;
  uint64_t words[sizeof loops / 8];
  std::memcpy(words, &loops, sizeof loops);
  for (const uint64_t word : words) hash = hash * 0x9E3779B97F4A7C15 + word;
  return mix(hash, sum);
}

// All the micro-ops that add to one accumulator. `taps` are relative to `base`.
struct Chain {
  Indices base;
  Span<Indices> taps;
  uint64_t shape;  // a hash of the taps
};

// Chains that read the very same weights, in order of accumulator: one column of a product.
struct Strip {
  Span<Chain> chains;
  uint64_t shape;  // a hash of the taps and the rows
};

bool same_taps(const Chain& a, const Chain& b) {
  return std::equal(a.taps.begin(), a.taps.end(), b.taps.begin(), b.taps.end(),
                    [](auto& x, auto& y) { return x.src == y.src && x.wgt == y.wgt; });
}

bool same_rows(const Strip& a, const Strip& b) {
  const uint32_t apart = b.chains[0].base.dst - a.chains[0].base.dst;
  return same_taps(a.chains[0], b.chains[0]) &&
         std::equal(a.chains.begin(), a.chains.end(), b.chains.begin(), b.chains.end(),
                    [&](auto& x, auto& y) {
                      return x.base.src == y.base.src && x.base.dst + apart == y.base.dst;
                    });
}

// Sorts by `key`, and calls `take(first, count)` for each run of items that are `alike`.
template <class T, class Key, class Alike, class Take>
void group(std::vector<T>& items, Key key, Alike alike, Take take) {
  std::sort(items.begin(), items.end(), [&](auto& a, auto& b) { return key(a) < key(b); });
  for (size_t first = 0, end = 0; first < items.size(); first = end) {
    while (++end < items.size() && alike(items[first], items[end])) continue;
    take(&items[first], end - first);
  }
}

// Leaves each step relative to its chain's base.
std::vector<Chain> find_chains(std::vector<Indices>& steps) {
  std::vector<Chain> chains;
  group(
      steps, [](auto& s) { return uint64_t{s.dst} << 32 | uint64_t{s.wgt} << 16 | s.src; },
      [](auto& a, auto& b) { return a.dst == b.dst; },
      [&](Indices* taps, size_t count) {
        Chain chain{taps[0], {taps, count}, count};
        for (size_t t = 0; t < count; ++t) chain.base.src = std::min(chain.base.src, taps[t].src);
        for (size_t t = 0; t < count; ++t) {
          taps[t].src -= chain.base.src, taps[t].wgt -= chain.base.wgt;
          chain.shape = mix(chain.shape, uint64_t{taps[t].src} << 32 | taps[t].wgt);
        }
        chains.push_back(chain);
      });
  return chains;
}

std::vector<Strip> find_strips(std::vector<Chain>& chains) {
  std::vector<Strip> strips;
  group(
      chains, [](auto& c) { return std::tuple(c.base.wgt, c.shape, c.base.dst); },
      [](auto& a, auto& b) { return a.base.wgt == b.base.wgt && same_taps(a, b); },
      [&](const Chain* first, size_t count) {
        Strip strip{{first, count}, first->shape};
        for (const Chain& row : strip.chains)
          strip.shape =
              mix(strip.shape, uint64_t{row.base.dst - first->base.dst} << 32 | row.base.src);
        strips.push_back(strip);
      });
  return strips;
}

enum Axis { kRows, kColumns, kTaps, kAxes };
using Axes = std::array<std::vector<Offset>, kAxes>;

std::vector<Axes> find_products(std::vector<Strip>& strips, int32_t lanes) {
  std::vector<Axes> products;
  group(
      strips, [](auto& s) { return std::tuple(s.shape, s.chains[0].base.dst); }, same_rows,
      [&](const Strip* first, size_t count) {
        Axes& axes = products.emplace_back();
        const Chain& corner = first->chains[0];
        for (const Chain& row : first->chains)
          axes[kRows].push_back({int32_t(row.base.dst - corner.base.dst) * lanes,
                                 int32_t(row.base.src) * lanes, 0, 0});
        for (const Strip& column : Span<Strip>{first, count}) {
          const Indices& base = column.chains[0].base;
          axes[kColumns].push_back({int32_t(base.dst) * lanes, 0, int32_t(base.wgt), 0});
        }
        for (const Indices& tap : corner.taps)
          axes[kTaps].push_back({0, int32_t(tap.src) * lanes, int32_t(tap.wgt), 0});
      });
  return products;
}

// The axis along which a loop runs, or kAxes if it moves all three operands at once.
Axis axis_of(const Indices& step) {
  return !step.dst ? kTaps : !step.wgt ? kRows : !step.src ? kColumns : kAxes;
}

// Repeats an axis `extent` times, with whichever stride is smaller innermost.
void fold(std::vector<Axes>& products, Axis axis, int32_t extent, const Offset& step) {
  if (extent == 1) return;
  const auto place = [&](const Offset& at) { return axis == kTaps ? at.tile : at.acc; };
  for (Axes& axes : products) {
    const std::vector<Offset> old = std::move(axes[axis]);
    const bool innermost = old.size() == 1 || place(step) < place(old[1]) - place(old[0]);
    axes[axis] = std::vector<Offset>(old.size() * extent);
    for (size_t at = 0; at < old.size(); ++at)
      for (int32_t n = 0; n < extent; ++n)
        axes[axis][innermost ? at * extent + n : n * old.size() + at] = {
            old[at].acc + n * step.acc, old[at].inp + n * step.inp, old[at].tile + n * step.tile,
            old[at].byte + n * step.byte};
  }
}

size_t total_size(const std::vector<Axes>& products, Axis axis) {
  size_t total = 0;
  for (const Axes& axes : products) total += axes[axis].size();
  return total;
}

// Sets the product's `run` and `stride`, if a window slides along it.
void find_window(Product& p) {
  constexpr int32_t kSlice = kMaxSlice;
  if (p.taps.size % kWindow || p.rows.size < 2) return;
  for (size_t t = 0; t < p.taps.size; ++t)
    if (t % kWindow && p.taps[t].inp != p.taps[t - 1].inp + kSlice) return;
  const int32_t step = p.rows[1].inp - p.rows[0].inp;
  if (step != kSlice && step != 2 * kSlice) return;
  const auto follows = [&](size_t r) {
    return p.rows[r].acc == p.rows[r - 1].acc + kSlice && p.rows[r].inp == p.rows[r - 1].inp + step;
  };
  size_t run = 1;
  while (run < p.rows.size && follows(run)) ++run;
  if (p.rows.size % run) return;
  for (size_t r = run; r < p.rows.size; ++r)
    if (r % run && !follows(r)) return;
  p.run = run, p.stride = step / kSlice;
}

// Sets the plan's `tile`, and gives each column its place in a vector with an element for each.
void find_tile(Axes& axes, int32_t block, Plan& plan) {
  const int32_t slices = block / kMaxSlice, rows = axes[kRows].size();
  for (int32_t r = 0; r < rows; ++r)
    if (axes[kRows][r].acc != r * block) return;
  for (size_t c = 0; c < axes[kColumns].size(); ++c) {
    Column& column = axes[kColumns][c];
    if (size_t(column.acc) != c / slices * rows * block + c % slices * kMaxSlice) return;
    column.inp = c * kMaxSlice;
  }
  plan.tile = {uint32_t(rows), uint32_t(axes[kColumns].size() / slices)};
}

int32_t furthest(const std::vector<Offset>& axis, int32_t Offset::*scratchpad) {
  int32_t most = 0;
  for (const Offset& offset : axis) most = std::max(most, offset.*scratchpad);
  return most;
}

void flatten(const std::vector<Axes>& products, Plan& plan) {
  plan.offsets.reserve(total_size(products, kRows) + total_size(products, kColumns) +
                       total_size(products, kTaps));
  const auto keep = [&](const std::vector<Offset>& axis) {
    const auto at = plan.offsets.insert(plan.offsets.end(), axis.begin(), axis.end());
    return Span<Offset>{&*at, axis.size()};
  };
  for (const Axes& axes : products)
    plan.products.push_back({keep(axes[kRows]), keep(axes[kColumns]), keep(axes[kTaps])});
}

}  // namespace

Planner::Planner(const Design& design)
    : design_(design),
      max_steps_(kMaxPassWork /
                 std::max<uint64_t>(256, uint64_t{design.batch} * design.block * design.block)) {}

void Planner::build(Span<uint32_t> uops, const Loops& loops, Plan& plan) const {
  const int32_t batch = design_.batch, block = design_.block, lanes = batch * block;
  plan = Plan{{}, {}, loops, uops.size, {}};
  std::vector<Indices> steps;
  steps.reserve(uops.size);
  for (const uint32_t uop : uops) {
    const Indices at{design_.uop.dst.get(uop), design_.uop.src.get(uop), design_.uop.wgt.get(uop)};
    plan.highest = {std::max(plan.highest.dst, at.dst), std::max(plan.highest.src, at.src),
                    std::max(plan.highest.wgt, at.wgt)};
    steps.push_back(at);
  }
  // A micro-op's src is as wide as an accumulator index. The caller reports one out of range.
  if (plan.highest.src >= design_.depth[kInp]) return;
  std::vector<Chain> chains = find_chains(steps);
  std::vector<Strip> strips = find_strips(chains);
  std::vector<Axes> products = find_products(strips, lanes);

  for (Loop* loop : {&plan.repeats.inner, &plan.repeats.outer}) {
    const Indices& step = loop->step;
    const Axis axis = axis_of(step);
    if (axis == kAxes || plan.steps * loop->extent > max_steps_ ||
        total_size(products, axis) * loop->extent > kMaxOffsets)
      continue;
    fold(products, axis, loop->extent,
         {int32_t(step.dst) * lanes, int32_t(step.src) * lanes, int32_t(step.wgt), 0});
    plan.steps *= loop->extent;
    loop->extent = 1;
  }
  const int32_t slice = std::min<int32_t>(block, kMaxSlice);
  fold(products, kRows, batch, {block, block, 0, 0});
  fold(products, kColumns, block / slice, {slice, 0, 0, slice * block});
  fold(products, kTaps, block / slice, {0, slice, 0, slice});
  for (const Axes& axes : products) {
    const size_t last = furthest(axes[kColumns], &Column::tile) + furthest(axes[kTaps], &Tap::tile);
    plan.wgt_tiles = std::max(plan.wgt_tiles, last + 1);
  }
  if (Axes& axes = products[0]; products.size() == 1) {
    plan.inp_values = furthest(axes[kRows], &Row::inp) + furthest(axes[kTaps], &Tap::inp) + slice;
    plan.acc_elements =
        (furthest(axes[kRows], &Row::acc) + furthest(axes[kColumns], &Column::acc)) / lanes + 1;
    if (batch == 1 && slice == kMaxSlice) find_tile(axes, block, plan);
  }
  flatten(products, plan);
  if (slice == kMaxSlice)
    for (Product& product : plan.products) find_window(product);
}

bool Planner::Entry::matches(Span<uint32_t> other_uops, const Loops& other_loops) const {
  return std::memcmp(&loops, &other_loops, sizeof loops) == 0 &&
         std::equal(uops.begin(), uops.end(), other_uops.begin(), other_uops.end());
}

const Plan* Planner::known(Span<uint32_t> uops, const Loops& loops) const {
  const auto found = entries_.find(hash_of(uops, loops));
  const bool matches = found != entries_.end() && found->second.matches(uops, loops);
  return matches ? &found->second.plan : nullptr;
}

const Plan& Planner::plan(Span<uint32_t> uops, const Loops& loops) {
  if (const Plan* plan = known(uops, loops)) return *plan;
  const uint64_t hash = hash_of(uops, loops);
  if (entries_.count(hash) || bytes_ > kCacheBytes) ++epoch_;
  if (bytes_ > kCacheBytes) entries_.clear(), bytes_ = 0;
  Entry& entry = entries_[hash];
  entry.uops.clear();  // so that it matches nothing if memory runs out half way
  build(uops, loops, entry.plan);
  entry.loops = loops;
  entry.uops.assign(uops.begin(), uops.end());
  bytes_ += sizeof entry + uops.size * sizeof uops[0] + entry.plan.offsets.size() * sizeof(Offset) +
            entry.plan.products.size() * sizeof(Product);
  return entry.plan;
}

}  // namespace vtasim::fsim
