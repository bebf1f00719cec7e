// Working out a tape's formulas for every cell of a grid.
//
// An input is fixed, or varies with the row or with the column. A term is worked out only along the
// sides that it varies with, and in blocks that stay in the cache.
#pragma once

#include <algorithm>
#include <array>
#include <memory>

#include "vtasim/compiler/lang/cost/tape.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VTASIM_WITH_WIDEST_VECTORS __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#else
#define VTASIM_WITH_WIDEST_VECTORS
#endif

namespace vtasim::compiler {

// `count` inputs, each with `length` values.
struct Side {
  const int64_t* values;
  size_t count, length;
};

class Evaluation {
 public:
  // The tape's inputs are, in order, the fixed ones and those of the rows and of the columns.
  Evaluation(const Tape& tape, const std::vector<int32_t>& wanted, const std::vector<double>& fixed,
             Side rows, Side columns)
      : rows_are_long_(columns.length < std::min(rows.length, kBlock)),
        long_(rows_are_long_ ? rows : columns), short_(rows_are_long_ ? columns : rows),
        sides_{rows, columns}, fixed_(fixed) {
    translate(tape, wanted);
    give_out_room();
  }

  // `results` has a grid for each wanted term, row by row.
  void run(double* results) {
    const size_t cells = long_.length * short_.length;
    const size_t long_step = rows_are_long_ ? short_.length : 1;
    const size_t short_step = rows_are_long_ ? 1 : long_.length;
    work_out(kFixed, 0, 1, 0);
    for (size_t first = 0; first < long_.length; first += kBlock) {
      const size_t length = std::min(kBlock, long_.length - first);
      work_out(kLong, first, length, 0);
      for (size_t line = 0; line < short_.length; line++) {
        const size_t place = line % kBlock;
        if (!place) work_out(kShort, line, std::min(kBlock, short_.length - line), 0);
        work_out(kBoth, first, length, place);
        for (size_t number = 0; number < wanted_.size(); number++) {
          const Operand from = operand(wanted_[number], kBoth, place);
          double* to = results + number * cells + first * long_step + line * short_step;
          for (size_t at = 0; at < length; at++) to[at * long_step] = from.data[from.varies ? at : 0];
        }
      }
    }
  }

 private:
  static constexpr size_t kBlock = 128;
  static constexpr int32_t kNone = -1;
  // The sides along which a step's value varies, as bits.
  enum Extent : uint8_t { kFixed, kLong, kShort, kBoth, kExtents };

  struct Step {
    Op op;
    Extent extent;
    std::array<int32_t, 3> operands;
    double number = 0;
    const int64_t* input = nullptr;
    double* values = nullptr;
  };

  struct Operand {
    const double* data;
    bool varies;
  };

  int32_t add(Op op, std::array<int32_t, 3> operands) {
    int extent = kFixed;
    for (int32_t operand : operands) extent |= operand == kNone ? kFixed : steps_[operand].extent;
    steps_.push_back({op, Extent(extent), operands});
    return steps_.size() - 1;
  }

  int32_t leaf(const Term& term) {
    const int32_t number = add(term.op, {kNone, kNone, kNone});
    Step& step = steps_.back();
    step.number = term.number;
    if (term.op == Op::kConstant) return number;
    size_t side = 0, input = term.number;
    if (input < fixed_.size()) {
      step.number = fixed_[input];
      return number;
    }
    for (input -= fixed_.size(); input >= sides_[side].count;) input -= sides_[side++].count;
    step.input = sides_[side].values + input * sides_[side].length;
    step.extent = (side == 0) == rows_are_long_ ? kLong : kShort;
    return number;
  }

  // The operands with the fewest values go first, so that most of the chain is cheap. The order
  // decides how a product rounds, and so how ties between schedules fall.
  int32_t chain(Op op, std::vector<int32_t> operands) {
    const size_t sizes[kExtents] = {0, long_.length, short_.length, long_.length * short_.length};
    std::stable_sort(operands.begin(), operands.end(), [&](int32_t a, int32_t b) {
      return sizes[steps_[a].extent] < sizes[steps_[b].extent];
    });
    int32_t result = operands[0];
    for (size_t at = 1; at < operands.size(); at++) result = add(op, {result, operands[at], kNone});
    return result;
  }

  // Makes steps of the terms that the wanted ones need.
  void translate(const Tape& tape, const std::vector<int32_t>& wanted) {
    std::vector<char> is_needed(tape.terms.size());
    for (int32_t term : wanted) is_needed[term] = true;
    for (size_t term = is_needed.size(); term--;)
      if (is_needed[term])
        for (int32_t operand : tape.terms[term].operands) is_needed[operand] = true;
    std::vector<int32_t> step_of(tape.terms.size()), operands;
    for (size_t number = 0; number < step_of.size(); number++) {
      if (!is_needed[number]) continue;
      const Term& term = tape.terms[number];
      operands.clear();
      for (int32_t operand : term.operands) operands.push_back(step_of[operand]);
      if (operands.empty())
        step_of[number] = leaf(term);
      else if (term.op == Op::kProduct || term.op == Op::kDigest)
        step_of[number] = chain(term.op, operands);
      else if (term.op == Op::kWhere)
        step_of[number] = add(term.op, {operands[0], operands[1], operands[2]});
      else
        step_of[number] = add(term.op, {operands[0], operands[1], kNone});
    }
    for (int32_t term : wanted) wanted_.push_back(step_of[term]);
  }

  // A block is used again once its last reader has run, unless steps of another extent read it.
  void give_out_room() {
    constexpr int32_t kForGood = INT32_MAX;
    std::vector<int32_t> last_reader(steps_.size(), kNone), block_of(steps_.size()), spare;
    for (int32_t number = 0; number < int32_t(steps_.size()); number++) {
      const Step& step = steps_[number];
      order_[step.extent].push_back(number);
      for (int32_t read : step.operands)
        if (read != kNone && last_reader[read] != kForGood)
          last_reader[read] = steps_[read].extent == step.extent ? number : kForGood;
    }
    for (int32_t number : wanted_) last_reader[number] = kForGood;
    size_t blocks = 0;
    for (Extent extent : {kLong, kShort, kBoth})
      for (int32_t number : order_[extent]) {
        if (spare.empty()) spare.push_back(blocks++);
        block_of[number] = spare.back();
        spare.pop_back();
        for (int32_t read : steps_[number].operands)
          if (read != kNone && last_reader[read] == number) {
            spare.push_back(block_of[read]);
            last_reader[read] = kNone;
          }
      }
    room_.reset(new Block[blocks]);
    for (size_t number = 0; number < steps_.size(); number++) {
      Step& step = steps_[number];
      step.values = step.extent == kFixed ? &step.number : room_[block_of[number]].values;
    }
  }

  Operand operand(int32_t number, Extent reader, size_t place) const {
    const Step& step = steps_[number];
    if (step.extent == kShort && reader == kBoth) return {step.values + place, false};
    return {step.values, step.extent != kFixed};
  }

  // Calls `visit` with a function from a place in the block to the operand's value there.
  template <class Visit>
  static void with_values(Operand operand, Visit visit) {
    if (operand.varies) visit([data = operand.data](size_t at) { return data[at]; });
    else visit([value = *operand.data](size_t) { return value; });
  }

  template <class Function>
  static void each(double* __restrict to, size_t length, Operand a, Operand b, Function function) {
    with_values(a, [=](auto x) {
      with_values(b, [=](auto y) {
        for (size_t at = 0; at < length; at++) to[at] = function(x(at), y(at), at);
      });
    });
  }

  static void choose(double* to, size_t length, Operand condition, Operand a, Operand b) {
    with_values(condition, [=](auto holds) {
      each(to, length, a, b, [=](double x, double y, size_t at) { return holds(at) != 0 ? x : y; });
    });
  }

  // For values under 2^51. Unlike `std::floor`, it vectorises.
  static double floor(double value) {
    constexpr double kRounder = 0x1.8p52;
    const double nearest = value + kRounder - kRounder;
    return nearest - (nearest > value ? 1.0 : 0.0);
  }

  // The result's bits are those of a hash. They are only ever copied, or mixed again.
  static double digest(double so_far, double value) {
    uint64_t hash;
    std::memcpy(&hash, &so_far, sizeof hash);
    hash = mixed(hash, value);
    std::memcpy(&so_far, &hash, sizeof hash);
    return so_far;
  }

  VTASIM_WITH_WIDEST_VECTORS void work_out(Extent extent, size_t first, size_t length, size_t place) {
    for (int32_t number : order_[extent]) {
      const Step& step = steps_[number];
      double* to = step.values;
      if (step.input) std::copy_n(step.input + first, length, to);
      if (step.operands[0] == kNone) continue;
      const Operand a = operand(step.operands[0], extent, place);
      const Operand b = operand(step.operands[1], extent, place);
      switch (step.op) {
#define VTASIM_CASE(op, value)                                          \
  case Op::op:                                                          \
    each(to, length, a, b, [](double x, double y, size_t) { return value; }); \
    break;
        VTASIM_CASE(kAdd, x + y)
        VTASIM_CASE(kSubtract, x - y)
        VTASIM_CASE(kMultiply, x * y)
        VTASIM_CASE(kProduct, x * y)
        VTASIM_CASE(kDivide, x / y)
        VTASIM_CASE(kFloorDivide, floor(x / y))
        VTASIM_CASE(kLeast, x < y ? x : y)
        VTASIM_CASE(kMost, x > y ? x : y)
        VTASIM_CASE(kLess, x < y ? 1.0 : 0.0)
        VTASIM_CASE(kAtMost, x <= y ? 1.0 : 0.0)
        VTASIM_CASE(kEqual, x == y ? 1.0 : 0.0)
        VTASIM_CASE(kDigest, digest(x, y))
#undef VTASIM_CASE
        default:
          choose(to, length, a, b, operand(step.operands[2], extent, place));
      }
    }
  }

  struct alignas(64) Block {
    double values[kBlock];
  };

  // Blocks run along the long side. Columns are better where they fill one, as results lie that way.
  const bool rows_are_long_;
  const Side long_, short_, sides_[2];
  const std::vector<double> fixed_;
  std::vector<Step> steps_;
  std::vector<int32_t> wanted_, order_[kExtents];
  std::unique_ptr<Block[]> room_;
};

}  // namespace vtasim::compiler
