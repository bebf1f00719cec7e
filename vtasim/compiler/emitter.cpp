// The loops of emitter.py: an instruction for each place where a statement runs, put in order.
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>
#include <unordered_map>

#include "vtasim/compiler/dma/matcher.h"
#include "vtasim/compiler/micro_op_cache.h"

namespace vtasim::compiler {
namespace {

using Rows = std::vector<uint32_t>;
using Words = std::array<uint64_t, 2>;
// As in folding.py: an axis is its extent and three steps, and a kernel its micro-ops and two axes.
using Axis = std::array<int64_t, 4>;
using Kernel = std::tuple<std::vector<std::array<int64_t, 3>>, Axis, Axis>;
// A field that Python sets: its name, offset and width, and its value in each row.
using Extra = std::tuple<std::string, int, int, nb::object>;

constexpr int32_t kNoKernel = -1;

[[noreturn]] void refuse(const char* name, const Field& field, int64_t value) {
  throw std::range_error(std::string(name) + " is " + std::to_string(value) + ", but its " +
                         std::to_string(__builtin_popcount(field.mask)) + " bits hold 0 to " +
                         std::to_string(field.mask));
}

uint32_t fitted(const char* name, const Field& field, int64_t value) {
  if (uint64_t(value) > field.mask) refuse(name, field, value);
  return value;
}

Field field_at(int offset, int width) {
  return {uint8_t(offset / 64), uint8_t(offset % 64), uint32_t((1ull << width) - 1)};
}

#define VTASIM_SET(bits, kind, name, value) \
  design_.kind.name.set(bits, fitted(#name, design_.kind.name, value))

// The numbers from 0 up in the order of their keys. Equal keys keep their order.
Rows stable_order(const std::vector<int64_t>& keys) {
  Rows order(keys.size());
  if (keys.empty()) return order;
  const auto [lowest, highest] = std::minmax_element(keys.begin(), keys.end());
  const uint64_t low = *lowest, spread = *highest - low;
  if (spread > 4 * keys.size()) {
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return keys[a] < keys[b]; });
    return order;
  }
  Rows places(spread + 2);
  for (int64_t key : keys) places[key - low + 1]++;
  std::partial_sum(places.begin(), places.end(), places.begin());
  for (size_t at = 0; at < keys.size(); at++) order[places[keys[at] - low]++] = at;
  return order;
}

// Rows in whose nests the guards and pads fall in the same way, so that one plan serves them.
std::vector<Rows> alike_rows(Nests& nests, size_t rows, int64_t lanes) {
  std::vector<Rows> classes(rows > 0, Rows(rows));
  if (rows) std::iota(classes[0].begin(), classes[0].end(), 0);
  for (size_t number = 2; number < nests.origins.size(); number++) {
    // Beyond these origins, the condition holds nowhere in the nest, or everywhere.
    const Linear& margin = nests.index(number);
    int64_t never = -1, always = 0;
    auto travel = [&](int64_t distance) { (distance > 0 ? never : always) -= distance; };
    travel(margin.lane_step * (lanes - 1));
    for (size_t loop = 0; loop < margin.steps.size(); loop++)
      travel(margin.steps[loop] * (nests.nest.extents[loop] - 1));
    std::vector<Rows> finer;
    for (const Rows& members : classes) {
      std::map<int64_t, Rows> by_cut;
      for (uint32_t row : members)
        by_cut[std::clamp(nests.origins[number][row], never, always)].push_back(row);
      for (auto& [cut, part] : by_cut) finer.push_back(std::move(part));
    }
    classes = std::move(finer);
  }
  return classes;
}

class Stream {
 public:
  Stream(const Design& design, size_t most)
      : design_(design), most_(most), cache_(design.depth[kUop]) {}

  // `base` and `elements` are where the buffer lies, and `pad_base()` where the pad value does.
  // Gives the classes of rows that are at fault, or that pad only part of an element.
  std::vector<Rows> copy(nb::handle copy, const nb::dict& outer, nb::handle given_rules,
                         nb::handle times, Words common, int64_t base, int64_t elements,
                         nb::callable pad_base, const std::vector<Extra>& extras) {
    const Rules rules(given_rules);
    const size_t places = nb::len(times);
    const Column when(times, places);
    Nests nests(copy, outer, places);
    const std::vector<int64_t>&sram = nests.origins[0], &dram = nests.origins[1];
    std::vector<Rows> doubtful;
    for (const Rows& rows : alike_rows(nests, places, rules.lanes)) {
      if (PyErr_CheckSignals()) throw nb::python_error();
      const Plan plan = match(nests.in_row(rows[0]), rules);
      if (plan.fault.kind || !plan.partial.empty()) doubtful.push_back(rows);
      if (plan.fault.kind) break;
      reserve(rows.size() * plan.transfers.size());
      std::vector<Bits> shapes;
      int64_t fill_base = base;
      for (const Transfer& transfer : plan.transfers) {
        shapes.push_back(shaped(common, transfer, rules.stores));
        if (transfer.from_pad_value && fill_base == base) fill_base = nb::cast<int64_t>(pad_base());
      }
      const size_t first = bits_.size();
      for (uint32_t row : rows) {
        const int64_t sram_shift = sram[row] - sram[rows[0]], dram_shift = dram[row] - dram[rows[0]];
        for (size_t at = 0; at < shapes.size(); at++) {
          const Transfer& transfer = plan.transfers[at];
          const int64_t start = transfer.dram_base + dram_shift;
          if (transfer.reads_buffer() && (start < 0 || transfer.dram_end() + dram_shift > elements))
            throw std::out_of_range("buffer");
          if (transfer.sram_end() + sram_shift > rules.depth) throw std::out_of_range("scratchpad");
          Bits bits = shapes[at];
          VTASIM_SET(bits, memory, sram_base, transfer.sram_base + sram_shift);
          VTASIM_SET(bits, memory, dram_base, transfer.reads_buffer() ? base + start : fill_base);
          append(when[row], bits, kNoKernel);
        }
      }
      for (const auto& [name, offset, width, given] : extras) {
        const Field field = field_at(offset, width);
        const Column values(given, places);
        for (size_t at = first; at < bits_.size(); at++)
          field.set(bits_[at], fitted(name.c_str(), field, values[rows[(at - first) / shapes.size()]]));
      }
    }
    return doubtful;
  }

  // An instruction for each row, which needs neither the matcher nor micro-ops.
  void plain(Words common, nb::handle times, const std::vector<Extra>& extras) {
    const size_t rows = nb::len(times), first = bits_.size();
    const Column when(times, rows);
    reserve(rows);
    for (size_t row = 0; row < rows; row++) append(when[row], {{common[0], common[1]}}, kNoKernel);
    for (const auto& [name, offset, width, given] : extras) {
      const Field field = field_at(offset, width);
      const Column values(given, rows);
      for (size_t row = 0; row < rows; row++)
        field.set(bits_[first + row], fitted(name.c_str(), field, values[row]));
    }
  }

  void steps(Words common, const std::vector<Kernel>& kernels, nb::handle times, nb::handle dst,
             nb::handle src, nb::handle wgt) {
    const size_t rows = nb::len(times);
    const Column when(times, rows), dsts(dst, rows), srcs(src, rows), wgts(wgt, rows);
    MicroOps origins(rows);
    for (size_t row = 0; row < rows; row++) origins[row] = micro_op(dsts[row], srcs[row], wgts[row]);
    std::map<uint32_t, int32_t> kernel_at;
    for (uint32_t origin : origins) kernel_at.try_emplace(origin);
    const auto& fields = design_.uop;
    for (const auto& [offsets, outer, inner] : kernels) {
      if (PyErr_CheckSignals()) throw nb::python_error();
      reserve(rows);
      MicroOps listed(offsets.size());
      for (auto& [origin, kernel] : kernel_at) {
        for (size_t at = 0; at < listed.size(); at++)
          listed[at] = micro_op(fields.dst.get(origin) + offsets[at][0],
                                fields.src.get(origin) + offsets[at][1],
                                fields.wgt.get(origin) + offsets[at][2]);
        kernel = cache_.kernel(listed);
      }
      const Bits bits = looped(common, outer, inner);
      for (size_t row = 0; row < rows; row++) append(when[row], bits, kernel_at[origins[row]]);
    }
  }

  // The instructions in order, with the loads of their micro-ops. `place(image)` must give the
  // element at which those lie in DRAM, and `load` and `given_rules` are for loading them.
  nb::bytearray finish(nb::callable place, Words load, nb::handle given_rules) {
    const Rows order = stable_order(times_);
    std::vector<int32_t> uses;
    for (uint32_t at : order)
      if (kernels_[at] != kNoKernel) uses.push_back(kernels_[at]);
    const Placement placed = cache_.place(uses);
    const nb::bytes image(placed.image.data(), placed.image.size() * sizeof(uint32_t));
    const int64_t base = uses.empty() ? 0 : nb::cast<int64_t>(place(image));
    const Rules rules(given_rules);
    std::unordered_map<size_t, std::vector<Transfer>> loads_of_length;
    std::vector<Bits> program;
    program.reserve(order.size() + placed.reloads.size());
    auto reload = placed.reloads.begin();
    size_t use = 0;
    for (uint32_t at : order) {
      Bits bits = bits_[at];
      if (kernels_[at] != kNoKernel) {
        if (reload != placed.reloads.end() && reload->before == use) {
          std::vector<Transfer>& loads = loads_of_length[reload->length];
          const Linear in_a_row{0, 0, {1}};
          if (loads.empty())
            loads = match({{int64_t(reload->length)}, in_a_row, in_a_row, {}, {}}, rules).transfers;
          count(loads.size());
          for (const Transfer& transfer : loads) {
            Bits& made = program.emplace_back(shaped(load, transfer, false));
            VTASIM_SET(made, memory, sram_base, transfer.sram_base);
            VTASIM_SET(made, memory, dram_base, base + reload->offset + transfer.dram_base);
          }
          ++reload;
        }
        const int64_t begin = placed.begins[use++];
        VTASIM_SET(bits, gemm, uop_bgn, begin);
        VTASIM_SET(bits, gemm, uop_end, begin + cache_.length(kernels_[at]));
      }
      program.push_back(bits);
    }
    return nb::bytearray(program.data(), program.size() * kInstructionBytes);
  }

 private:
  void count(size_t instructions) {
    if ((length_ += instructions) > most_) throw std::overflow_error("too many instructions");
  }

  void reserve(size_t instructions) {
    count(instructions);
    if (length_ <= bits_.capacity()) return;
    const size_t room = std::max(length_, 2 * bits_.capacity());
    times_.reserve(room), bits_.reserve(room), kernels_.reserve(room);
  }

  void append(int64_t time, Bits bits, int32_t kernel) {
    times_.push_back(time), bits_.push_back(bits), kernels_.push_back(kernel);
  }

  uint32_t micro_op(int64_t dst, int64_t src, int64_t wgt) const {
    const auto& fields = design_.uop;
    return fitted("a micro-op's dst", fields.dst, dst) << fields.dst.shift |
           fitted("a micro-op's src", fields.src, src) << fields.src.shift |
           fitted("a micro-op's wgt", fields.wgt, wgt) << fields.wgt.shift;
  }

  Bits shaped(Words common, const Transfer& transfer, bool stores) const {
    Bits bits{{common[0], common[1]}};
    VTASIM_SET(bits, memory, y_size, transfer.y_size);
    VTASIM_SET(bits, memory, x_size, transfer.x_size);
    VTASIM_SET(bits, memory, x_stride, transfer.x_stride);
    if (stores) return bits;  // A STORE has no pads, and an extension may have taken their fields.
    VTASIM_SET(bits, memory, y_pad_0, transfer.y_pad_0);
    VTASIM_SET(bits, memory, y_pad_1, transfer.y_pad_1);
    VTASIM_SET(bits, memory, x_pad_0, transfer.x_pad_0);
    VTASIM_SET(bits, memory, x_pad_1, transfer.x_pad_1);
    return bits;
  }

  Bits looped(Words common, const Axis& outer, const Axis& inner) const {
    Bits bits{{common[0], common[1]}};
#define VTASIM_SET_LOOP(kind, suffix, axis)            \
  VTASIM_SET(bits, kind, iter_##suffix, axis[0]);       \
  VTASIM_SET(bits, kind, dst_factor_##suffix, axis[1]); \
  VTASIM_SET(bits, kind, src_factor_##suffix, axis[2])
    if (design_.common.opcode.get(bits) == kAlu) {
      VTASIM_SET_LOOP(alu, out, outer);
      VTASIM_SET_LOOP(alu, in, inner);
      return bits;
    }
    VTASIM_SET_LOOP(gemm, out, outer);
    VTASIM_SET(bits, gemm, wgt_factor_out, outer[3]);
    VTASIM_SET_LOOP(gemm, in, inner);
    VTASIM_SET(bits, gemm, wgt_factor_in, inner[3]);
    return bits;
  }

  const Design design_;
  size_t most_, length_ = 0;
  MicroOpCache cache_;
  std::vector<int64_t> times_;
  std::vector<Bits> bits_;
  std::vector<int32_t> kernels_;
};

}  // namespace
}  // namespace vtasim::compiler

VTASIM_BINDINGS(emitter, module) {
  using vtasim::compiler::Stream;
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<const vtasim::Design&, size_t>())
      .def("copy", &Stream::copy)
      .def("plain", &Stream::plain)
      .def("steps", &Stream::steps)
      .def("finish", &Stream::finish);
}
