// Formulas as data: a list of operations, each on the results of earlier ones.
#pragma once

#include <cstdint>
#include <cstring>
#include <unordered_map>
#include <vector>

namespace vtasim::compiler {

// All values are doubles, in which whole numbers are exact, and truth is 0 or 1.
enum class Op : uint8_t {
  kConstant, kInput,
  kAdd, kSubtract, kMultiply, kDivide, kFloorDivide, kLeast, kMost, kLess, kAtMost, kEqual, kWhere,
  kProduct, kDigest,  // These two take any number of operands.
};

struct Term {
  Op op;
  double number;  // A constant's value, or which input it is.
  std::vector<int32_t> operands;

  bool operator==(const Term& other) const {
    return op == other.op && number == other.number && operands == other.operands;
  }
};

inline uint64_t mixed(uint64_t hash, double value) {
  uint64_t bits;
  value += 0.0;  // Makes -0 into 0.
  std::memcpy(&bits, &value, sizeof bits);
  hash = (hash ^ bits ^ bits >> 32) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

class Tape {
 public:
  // The number of this term. Equal terms share one.
  int32_t add(Term term) {
    uint64_t hash = mixed(uint64_t(term.op) + 1, term.number);
    for (int32_t operand : term.operands) hash = mixed(hash, operand);
    const auto [entry, is_new] = numbers_.try_emplace(hash, terms.size());
    if (!is_new && terms[entry->second] == term) return entry->second;
    terms.push_back(std::move(term));
    return terms.size() - 1;
  }

  int32_t constant(double value) { return add({Op::kConstant, value, {}}); }
  int32_t input() { return add({Op::kInput, double(inputs++), {}}); }

  std::vector<Term> terms;
  size_t inputs = 0;

 private:
  std::unordered_map<uint64_t, int32_t> numbers_;
};

}  // namespace vtasim::compiler
