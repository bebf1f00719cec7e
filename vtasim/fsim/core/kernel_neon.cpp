// The kernel for any 64-bit Arm CPU. Two products of -128 by -128 would overflow an int16, so each
// product is added straight to 32 bits: `smull`, then `sadalp`.
#include "kernel.h"

#if defined(__AARCH64EL__)
#define VTASIM_TARGET
#include "kernel_neon.h"
#include "kernel_extremes.h"
#include "kernel_passes.h"

namespace vtasim::fsim {
namespace {

struct WideningDots {
  static constexpr int kRows = 4;

  // Each output's first pair of weights goes to the low half, and its second to the high half.
  VTASIM_INLINE static Bytes arrange(Bytes weights) {
    return vqtbl1q_s8(weights, uint8x16_t{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
  }

  // Assembly, or the compiler makes all of a tile's products first, and runs out of registers.
  VTASIM_INLINE static void add_halves(Words& sum, Bytes weights, Bytes for_low, Bytes for_high) {
    int16x8_t low, high;
    asm volatile(
        "smull %1.8h, %3.8b, %4.8b\n\tsmull2 %2.8h, %3.16b, %5.16b\n\t"
        "sadalp %0.4s, %1.8h\n\tsadalp %0.4s, %2.8h"
        : "+w"(sum), "=&w"(low), "=&w"(high)
        : "w"(weights), "w"(for_low), "w"(for_high));
  }

  template <int kPair>
  VTASIM_INLINE static Bytes spread(Bytes inputs) {
    Bytes pairs;
    asm volatile("dup %0.8h, %1.h[%c2]" : "=w"(pairs) : "w"(inputs), "i"(kPair));
    return pairs;
  }

  template <int kIndex, int kWidth>
  VTASIM_INLINE static void add_group(Words (&sums)[kWidth], const Bytes (&weights)[kWidth],
                                      Bytes inputs) {
    const Bytes first = spread<2 * kIndex>(inputs), second = spread<2 * kIndex + 1>(inputs);
    VTASIM_UNROLL for (int v = 0; v < kWidth; ++v) add_halves(sums[v], weights[v], first, second);
  }

  VTASIM_INLINE static void add_all(Words& sum, Bytes weights, Bytes inputs) {
    add_halves(sum, weights, inputs, inputs);
  }
};

// An element has a multiple of this many values.
constexpr size_t kLeastBlock = 8;

void load_inp(std::byte* to, const int8_t* from, const Rectangle& shape) {
  const Rectangle r = shape;
  for (size_t y = 0; y < r.rows; ++y) {
    int8_t* dst = reinterpret_cast<int8_t*>(to) + y * r.to_stride;
    const int8_t* src = from + y * r.from_stride;
    size_t x = 0;
    for (; x + sizeof(Bytes) <= r.values; x += sizeof(Bytes)) vst1q_s8(dst + x, vld1q_s8(src + x));
    if (x < r.values) vst1_s8(dst + x, vld1_s8(src + x));
    if (y + 1 == r.rows) break;
    for (x = r.values; x < r.to_stride; x += kLeastBlock) vst1_s8(dst + x, int8x8_t{});
  }
}

// The low halves of eight values.
VTASIM_INLINE int16x8_t narrowed(const int32_t* from) {
  return vuzp1q_s16(vreinterpretq_s16_s32(vld1q_s32(from)),
                    vreinterpretq_s16_s32(vld1q_s32(from + kGroup)));
}

void store_out(int8_t* to, const int32_t* from, const Rectangle& shape) {
  const Rectangle r = shape;
  for (size_t y = 0; y < r.rows; ++y) {
    int8_t* dst = to + y * r.to_stride;
    const int32_t* src = from + y * r.from_stride;
    size_t x = 0;
    for (; x + sizeof(Bytes) <= r.values; x += sizeof(Bytes))
      vst1q_s8(dst + x, vuzp1q_s8(vreinterpretq_s8_s16(narrowed(src + x)),
                                  vreinterpretq_s8_s16(narrowed(src + x + kLeastBlock))));
    if (x < r.values) vst1_s8(dst + x, vmovn_s16(narrowed(src + x)));
  }
}

bool handles(size_t, size_t block) { return block >= kLeastBlock; }

}  // namespace

const Kernel* neon_kernel() {
  static const Kernel kernel{"neon", 1, 0, handles, load_inp, store_out,
                             multiply_products<Shapes<WideningDots>>, Lanes<kGroup>::sweep,
                             make_passes<kGroup>, count_extremes<16>, true};
  return &kernel;
}

}  // namespace vtasim::fsim
#else
const vtasim::fsim::Kernel* vtasim::fsim::neon_kernel() { return nullptr; }
#endif
