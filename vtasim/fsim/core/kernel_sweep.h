// The ALU's loops, compiled once per kernel. Define VTASIM_TARGET, the attribute that enables the
// kernel's instructions, before including this.
#pragma once

#include <cstring>
#include <utility>

#include "kernel.h"

namespace vtasim::fsim {
namespace {

template <class T, size_t kLanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kLanes)));
};

template <size_t kLanes>
struct Lanes {
  using Signed = typename VectorOf<int32_t, kLanes>::Type;
  using Unsigned = typename VectorOf<uint32_t, kLanes>::Type;

  VTASIM_INLINE static Signed load(const int32_t* from) {
    Signed vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }

  VTASIM_INLINE static void store(int32_t* to, Signed vector) {
    std::memcpy(to, &vector, sizeof vector);
  }

  template <LaneOp kOp>
  VTASIM_INLINE static Signed apply(Signed a, Signed b) {
    if constexpr (kOp == LaneOp::kMin) return a < b ? a : b;
    else if constexpr (kOp == LaneOp::kMax) return a > b ? a : b;
    else if constexpr (kOp == LaneOp::kAdd) return Signed(Unsigned(a) + Unsigned(b));
    else if constexpr (kOp == LaneOp::kMul) return Signed(Unsigned(a) * Unsigned(b));
    else if constexpr (kOp == LaneOp::kPlainShr) return a >> b;
    else if constexpr (kOp == LaneOp::kShr) {
      const Signed most = Signed{} + 31;
      const Signed right = a >> ((b < most ? b : most) & 31);
      const Signed left = Signed(Unsigned(a) << (-Unsigned(b) & 31)) & (b >= -31);
      return b < 0 ? left : right;
    } else {
      static_assert(kOp == LaneOp::kZero, "give each ALU operation its meaning here");
      return Signed{};
    }
  }

  // `dst` and `src` are the same run of values, or do not overlap.
  template <LaneOp kOp, bool kImm>
  VTASIM_TARGET static inline void step(int32_t* dst, const int32_t* src, Signed imm, size_t n) {
    size_t lane = 0;
    do {
      Signed a, b = imm;
      std::memcpy(&a, dst + lane, sizeof a);
      if constexpr (!kImm) std::memcpy(&b, src + lane, sizeof b);
      a = apply<kOp>(a, b);
      std::memcpy(dst + lane, &a, sizeof a);
    } while ((lane += kLanes) < n);
  }

  // Steps with an immediate commute, so the loops may run in the order that suits the cache.
  template <LaneOp kOp>
  VTASIM_TARGET static void with_immediate(int32_t* acc, size_t lanes, const Sweep& s) {
    struct Loop {
      size_t extent, stride;
    } outer{s.iter_out, s.factor_out.dst * lanes}, inner{s.iter_in, s.factor_in.dst * lanes};
    if (inner.extent == 1 || (outer.extent > 1 && outer.stride < inner.stride))
      std::swap(outer, inner);
    size_t run = lanes;
    if (inner.stride == lanes) run *= std::exchange(inner.extent, 1);
    const Signed imm = Signed{} + s.imm;
    for (const Pair& uop : s.uops) {
      int32_t* dst = acc + (s.first.dst + uop.dst) * lanes;
      for (size_t o = 0; o < outer.extent; ++o)
        for (size_t i = 0; i < inner.extent; ++i)
          step<kOp, true>(dst + o * outer.stride + i * inner.stride, nullptr, imm, run);
    }
  }

  template <LaneOp kOp, size_t kElement>
  VTASIM_TARGET static void in_order(int32_t* acc, size_t element, const Sweep sweep) {
    const size_t lanes = kElement ? kElement : element;
    for (size_t o = 0; o < sweep.iter_out; ++o) {
      size_t dst = sweep.first.dst + o * sweep.factor_out.dst;
      size_t src = sweep.first.src + o * sweep.factor_out.src;
      for (size_t i = 0; i < sweep.iter_in; ++i) {
        for (const Pair& uop : sweep.uops)
          step<kOp, false>(acc + (dst + uop.dst) * lanes, acc + (src + uop.src) * lanes, Signed{},
                           lanes);
        dst += sweep.factor_in.dst;
        src += sweep.factor_in.src;
      }
    }
  }

  template <LaneOp kOp>
  static void run(int32_t* acc, size_t lanes, const Sweep& s) {
    if (s.use_imm) return with_immediate<kOp>(acc, lanes, s);
    if (lanes == kUsualLanes) return in_order<kOp, kUsualLanes>(acc, lanes, s);
    in_order<kOp, 0>(acc, lanes, s);
  }

  // `lanes` is a multiple of kLanes.
  static void sweep(int32_t* acc, size_t lanes, const Sweep& s) {
    switch (s.op) {
#define VTASIM_CASE(op) case LaneOp::op: return run<LaneOp::op>(acc, lanes, s);
      VTASIM_ALU_OPS(VTASIM_CASE)
#undef VTASIM_CASE
      case LaneOp::kPlainShr: return;  // Only passes use it.
      case LaneOp::kZero: return with_immediate<LaneOp::kZero>(acc, lanes, s);
    }
  }
};

}  // namespace
}  // namespace vtasim::fsim
