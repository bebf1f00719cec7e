// NEON's loops that take a row of floats to its low and high bytes, and back.
#ifndef VTASIM_CONVERTS_NEON_PLANES_H
#define VTASIM_CONVERTS_NEON_PLANES_H

#include "converts.h"
#include "neon.h"

INLINE int32_t bits_below_high_byte(const VtaPlanes* planes) { return planes->bytes > 1 ? 8 : 0; }

#if HAS_NEON

enum { HALF_VECTOR = VECTOR / 2 };

// It raises `peak` to the largest size.
INLINE size_t round_to_bytes(const VtaToRows* how, const float* x, size_t count, float lowest,
                             float highest, int8_t* low, int8_t* high, uint32_t* peak) {
  const float *gains = how->gains, *zeros = how->zeros;
  const float32x4_t least = vdupq_n_f32(how->least), rounder = vdupq_n_f32(ROUNDER);
  const float32x4_t bottom = vdupq_n_f32(lowest), top = vdupq_n_f32(highest);
  const int16x8_t down = vdupq_n_s16((int16_t)-bits_below_high_byte(&how->planes));
  uint32x4_t sizes = vdupq_n_u32(0);
  for (size_t left = count / HALF_VECTOR; left; left--) {
    int16x4_t halves[2];
    UNROLLED
    for (size_t half = 0; half < 2; half++) {
      const float32x4_t raised = vmaxq_f32(next_floats(&x), least);
      const float32x4_t steps = vmlaq_f32(next_floats(&zeros), raised, next_floats(&gains));
      const float32x4_t whole = vaddq_f32(vminq_f32(vmaxq_f32(steps, bottom), top), rounder);
      sizes = vmaxq_u32(sizes, vreinterpretq_u32_f32(vabsq_f32(raised)));
      halves[half] = vmovn_s32(vreinterpretq_s32_f32(whole));
    }
    const int16x8_t both = vcombine_s16(halves[0], halves[1]);
    vst1_s8(low, vmovn_s16(both));
    vst1_s8(high, vmovn_s16(vrshlq_s16(both, down)));
    MOVE_ON(low, HALF_VECTOR);
    MOVE_ON(high, HALF_VECTOR);
  }
  if (has_flushed(high)) return 0;
  const uint32x2_t pair = vmax_u32(vget_low_u32(sizes), vget_high_u32(sizes));
  *peak = vget_lane_u32(vpmax_u32(pair, pair), 0);
  return count - count % HALF_VECTOR;
}

INLINE size_t scale_bytes(const VtaFromRows* how, const int8_t* low, const int8_t* high,
                          size_t count, float* result) {
  const float *scales = how->scales, *zeros = how->zeros;
  const int16x8_t up = vdupq_n_s16((int16_t)bits_below_high_byte(&how->planes));
  for (size_t left = count / HALF_VECTOR; left; left--) {
    const int16x8_t both = vaddw_s8(vshlq_s16(vmovl_s8(vld1_s8(high)), up), vld1_s8(low));
    const int16x4_t halves[] = {vget_low_s16(both), vget_high_s16(both)};
    MOVE_ON(low, HALF_VECTOR);
    MOVE_ON(high, HALF_VECTOR);
    UNROLLED
    for (size_t half = 0; half < 2; half++) {
      const float32x4_t whole = vcvtq_f32_s32(vmovl_s16(halves[half]));
      put_floats(&result, vmulq_f32(vsubq_f32(whole, next_floats(&zeros)), next_floats(&scales)));
    }
  }
  return has_flushed(result) ? 0 : count - count % HALF_VECTOR;
}

#endif
#endif
