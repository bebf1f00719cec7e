// An amount is one of Python's numbers, or a `Formula`, whose operators write themselves on a tape.
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "vtasim/_native/bindings.h"
#include "vtasim/compiler/lang/cost/evaluation.h"

namespace vtasim::compiler {
namespace {

using SharedTape = std::shared_ptr<Tape>;

struct Formula {
  SharedTape tape;
  int32_t term;
};

PyTypeObject* formula_type;

const Formula* as_formula(nb::handle amount) {
  return Py_TYPE(amount.ptr()) == formula_type ? nb::inst_ptr<Formula>(amount) : nullptr;
}

int32_t term_of(const SharedTape& tape, nb::handle amount) {
  const Formula* formula = as_formula(amount);
  if (!formula) return tape->constant(nb::cast<double>(amount));
  if (formula->tape != tape) throw std::logic_error("these formulas are on different tapes");
  return formula->term;
}

// At least one of the amounts is a formula.
template <class Amounts = std::initializer_list<nb::handle>>
nb::object written(Op op, const Amounts& amounts) {
  const SharedTape& tape = as_formula(*std::find_if(amounts.begin(), amounts.end(), as_formula))->tape;
  Term term{op, 0, {}};
  term.operands.reserve(amounts.size());
  for (nb::handle amount : amounts) term.operands.push_back(term_of(tape, amount));
  return nb::cast(Formula{tape, tape->add(std::move(term))});
}

bool is_number(nb::handle amount, double number) {
  return !as_formula(amount) && nb::cast<double>(amount) == number;
}

// Without the operations that change nothing.
nb::object simplest(Op op, nb::handle a, nb::handle b) {
  const bool adds = op == Op::kAdd || op == Op::kSubtract;
  if (adds || op == Op::kMultiply || op == Op::kDivide) {
    if (is_number(b, !adds)) return nb::borrow(a);
    if ((op == Op::kAdd || op == Op::kMultiply) && is_number(a, !adds)) return nb::borrow(b);
  }
  return written(op, {a, b});
}

nb::object least(nb::handle a, nb::handle b) {
  return as_formula(a) || as_formula(b) ? written(Op::kLeast, {a, b}) : nb::borrow(b < a ? b : a);
}

nb::object most(nb::handle a, nb::handle b) {
  return as_formula(a) || as_formula(b) ? written(Op::kMost, {a, b}) : nb::borrow(b > a ? b : a);
}

nb::object where(nb::handle condition, nb::handle chosen, nb::handle otherwise) {
  if (as_formula(condition)) return written(Op::kWhere, {condition, chosen, otherwise});
  return nb::borrow(nb::bool_(condition) ? chosen : otherwise);
}

nb::object product(nb::iterable amounts) {
  std::vector<nb::object> factors{nb::int_(1)};
  for (nb::handle amount : amounts) {
    if (as_formula(amount)) factors.push_back(nb::borrow(amount));
    else if (!is_number(amount, 1)) factors[0] = factors[0] * amount;
  }
  if (factors.size() > 1 && is_number(factors[0], 1)) factors.erase(factors.begin());
  return factors.size() > 1 ? written(Op::kProduct, factors) : factors[0];
}

using Inputs = nb::ndarray<const int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Grids = nb::ndarray<double, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using Grid = nb::ndarray<const double, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

struct Sheet {
  SharedTape tape = std::make_shared<Tape>();

  Formula input() { return {tape, tape->input()}; }

  int32_t number(nb::handle amount) { return term_of(tape, amount); }

  Formula digest(nb::iterable amounts) {
    Term term{Op::kDigest, 0, {tape->constant(1)}};
    for (nb::handle amount : amounts) term.operands.push_back(number(amount));
    return {tape, tape->add(std::move(term))};
  }

  void evaluate(const std::vector<int32_t>& wanted, const std::vector<double>& fixed, Inputs rows,
                Inputs columns, Grids results) const {
    auto is_unknown = [&](int32_t term) { return size_t(term) >= tape->terms.size(); };
    if (fixed.size() + rows.shape(0) + columns.shape(0) != tape->inputs ||
        results.size() != wanted.size() * rows.shape(1) * columns.shape(1) ||
        std::any_of(wanted.begin(), wanted.end(), is_unknown))
      throw std::logic_error("these arrays do not suit the sheet");
    auto side = [](const Inputs& of) { return Side{of.data(), of.shape(0), of.shape(1)}; };
    Evaluation evaluation(*tape, wanted, fixed, side(rows), side(columns));
    nb::gil_scoped_release released;
    evaluation.run(results.data());
  }
};

// The cells where `chosen` holds, without those whose digest an earlier one has, as int64 bytes.
nb::bytes first_of_each(Grid digests, Grid chosen) {
  size_t room = 1;
  while (room < 2 * digests.size()) room *= 2;
  constexpr int32_t kFree = -1;
  std::vector<int32_t> seen(room, kFree);
  std::vector<int64_t> cells;
  auto digest = [&](size_t cell) {
    uint64_t bits;
    std::memcpy(&bits, digests.data() + cell, sizeof bits);
    return bits;
  };
  for (size_t cell = 0; cell < std::min(digests.size(), chosen.size()); cell++) {
    if (!chosen.data()[cell]) continue;
    size_t place = digest(cell) & (room - 1);
    while (seen[place] != kFree && digest(seen[place]) != digest(cell)) place = (place + 1) & (room - 1);
    if (seen[place] == kFree) cells.push_back(seen[place] = cell);
  }
  return nb::bytes(cells.data(), cells.size() * sizeof(int64_t));
}

}  // namespace
}  // namespace vtasim::compiler

VTASIM_BINDINGS(formulas, module) {
  using namespace vtasim::compiler;
  nb::class_<Formula> formula(module, "Formula");
  formula_type = reinterpret_cast<PyTypeObject*>(formula.ptr());
  auto define = [&](const char* name, const char* reflected, Op op) {
    formula.def(name, [op](nb::handle a, nb::handle b) { return simplest(op, a, b); });
    if (reflected)
      formula.def(reflected, [op](nb::handle a, nb::handle b) { return simplest(op, b, a); });
  };
  define("__add__", "__radd__", Op::kAdd);
  define("__sub__", "__rsub__", Op::kSubtract);
  define("__mul__", "__rmul__", Op::kMultiply);
  define("__truediv__", "__rtruediv__", Op::kDivide);
  define("__floordiv__", "__rfloordiv__", Op::kFloorDivide);
  define("__and__", "__rand__", Op::kMultiply);
  define("__or__", "__ror__", Op::kMost);
  define("__lt__", "__gt__", Op::kLess);
  define("__le__", "__ge__", Op::kAtMost);
  define("__eq__", nullptr, Op::kEqual);
  formula.def("__ne__", [](nb::handle a, nb::handle b) {
    return simplest(Op::kSubtract, nb::int_(1), simplest(Op::kEqual, a, b));
  });
  formula.def("__neg__", [](nb::handle a) { return simplest(Op::kSubtract, nb::int_(0), a); });
  formula.def("__bool__", [](nb::handle) -> bool {
    throw nb::type_error("a formula has no one value to test; use where");
  });
  nb::class_<Sheet>(module, "Sheet")
      .def(nb::init<>())
      .def("input", &Sheet::input)
      .def("number", &Sheet::number)
      .def("digest", &Sheet::digest)
      .def("evaluate", &Sheet::evaluate);
  module.def("least", &least).def("most", &most).def("where", &where).def("product", &product);
  module.def("first_of_each", &first_of_each);
}
