// The loops over floats that take most of a network's time, four at once where there is NEON.
// A curve's error is under a millionth of its value, or for a GELU, of its input.
// A NaN gives a NaN.
#ifndef VTA_OPERATOR_LANES_H
#define VTA_OPERATOR_LANES_H

#include <math.h>
#include <stdint.h>
#include <string.h>

// A curve is only fast within its loop, where its constants stay in registers.
#ifdef __GNUC__
#define IN_LOOP static inline __attribute__((always_inline))
#else
#define IN_LOOP static inline
#endif

enum { FLOAT_FRACTION_BITS = 23 };

#ifdef __ARM_NEON
#include <arm_neon.h>

enum { LANES = 4 };
typedef float32x4_t Lanes;

IN_LOOP Lanes load(const float* x) { return vld1q_f32(x); }
IN_LOOP void store(float* y, Lanes x) { vst1q_f32(y, x); }
IN_LOOP Lanes all(float x) { return vdupq_n_f32(x); }
IN_LOOP Lanes plus(Lanes a, Lanes b) { return vaddq_f32(a, b); }
IN_LOOP Lanes minus(Lanes a, Lanes b) { return vsubq_f32(a, b); }
IN_LOOP Lanes times(Lanes a, Lanes b) { return vmulq_f32(a, b); }
IN_LOOP Lanes at_least(Lanes x, Lanes low) { return vmaxq_f32(x, low); }
IN_LOOP Lanes at_most(Lanes x, Lanes high) { return vminq_f32(x, high); }
IN_LOOP Lanes negative_size(Lanes x) { return vnegq_f32(vabsq_f32(x)); }
IN_LOOP Lanes if_negative(Lanes x, Lanes yes, Lanes no) {
  // GCC would compare one lane at a time, so this spreads the sign bit.
  return vbslq_f32(vreinterpretq_u32_s32(vshrq_n_s32(vreinterpretq_s32_f32(x), 31)), yes, no);
}
IN_LOOP Lanes low_bits_as_exponent(Lanes x) {
  return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(x), FLOAT_FRACTION_BITS));
}
IN_LOOP Lanes over(Lanes a, Lanes b) {
  Lanes inverse = vrecpeq_f32(b);  // NEON cannot divide, but refines a guess.
  inverse = times(inverse, vrecpsq_f32(b, inverse));
  return times(a, times(inverse, vrecpsq_f32(b, inverse)));
}
IN_LOOP Lanes picked(const float* table, Lanes places) {
  const uint32x4_t at = vcvtq_u32_f32(places);  // What is negative or NaN becomes 0.
  Lanes x = vld1q_dup_f32(table + vgetq_lane_u32(at, 0));
  x = vld1q_lane_f32(table + vgetq_lane_u32(at, 1), x, 1);
  x = vld1q_lane_f32(table + vgetq_lane_u32(at, 2), x, 2);
  return vld1q_lane_f32(table + vgetq_lane_u32(at, 3), x, 3);
}
IN_LOOP float first_lane(Lanes x) { return vgetq_lane_f32(x, 0); }
IN_LOOP float sum_of_lanes(Lanes x) {
  const float32x2_t pair = vadd_f32(vget_low_f32(x), vget_high_f32(x));
  return vget_lane_f32(vpadd_f32(pair, pair), 0);
}
IN_LOOP float highest_lane(Lanes x) {
  const float32x2_t pair = vmax_f32(vget_low_f32(x), vget_high_f32(x));
  return vget_lane_f32(vpmax_f32(pair, pair), 0);
}
#else
enum { LANES = 1 };
typedef float Lanes;

IN_LOOP Lanes load(const float* x) { return *x; }
IN_LOOP void store(float* y, Lanes x) { *y = x; }
IN_LOOP Lanes all(float x) { return x; }
IN_LOOP Lanes plus(Lanes a, Lanes b) { return a + b; }
IN_LOOP Lanes minus(Lanes a, Lanes b) { return a - b; }
IN_LOOP Lanes times(Lanes a, Lanes b) { return a * b; }
IN_LOOP Lanes at_least(Lanes x, Lanes low) { return x < low || low != low ? low : x; }
IN_LOOP Lanes at_most(Lanes x, Lanes high) { return x > high ? high : x; }
IN_LOOP Lanes negative_size(Lanes x) { return -fabsf(x); }
IN_LOOP Lanes if_negative(Lanes x, Lanes yes, Lanes no) { return x < 0 ? yes : no; }
IN_LOOP Lanes low_bits_as_exponent(Lanes x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  bits <<= FLOAT_FRACTION_BITS;
  memcpy(&x, &bits, sizeof bits);
  return x;
}
IN_LOOP Lanes over(Lanes a, Lanes b) { return a / b; }
IN_LOOP Lanes picked(const float* table, Lanes place) { return table[place > 0 ? (int)place : 0]; }
IN_LOOP float first_lane(Lanes x) { return x; }
IN_LOOP float sum_of_lanes(Lanes x) { return x; }
IN_LOOP float highest_lane(Lanes x) { return x; }
#endif

IN_LOOP Lanes within(Lanes x, float limit) { return at_most(at_least(x, all(-limit)), all(limit)); }

// One step of Horner's rule.
IN_LOOP Lanes then(Lanes so_far, Lanes x, float next) { return plus(times(so_far, x), all(next)); }

IN_LOOP Lanes quartic(Lanes x, float a, float b, float c, float d, float e) {
  return then(then(then(then(all(a), x, b), x, c), x, d), x, e);
}

// The polynomials below were fitted for the least relative error.

// exp(x) for an x that is not positive, as a power of two times a polynomial in what is left.
IN_LOOP Lanes decay(Lanes x) {
  const float underflow = -88, log2_e = 1.442695f;
  const float ln2_high = 0.693359375f, ln2_low = -2.1219444e-4f;
  const float rounder = 0x1.8p23f + 127;  // A sum with this has a biased exponent as its low bits.
  x = at_least(x, all(underflow));
  const Lanes rounded = then(x, all(log2_e), rounder), power = minus(rounded, all(rounder));
  x = minus(minus(x, times(power, all(ln2_high))), times(power, all(ln2_low)));
  const Lanes tail = quartic(x, 0.0013751315f, 0.008368953f, 0.04166954f, 0.16666518f, 0.49999988f);
  return times(then(then(tail, x, 1), x, 1), low_bits_as_exponent(rounded));
}

IN_LOOP Lanes sigmoid_of(Lanes x) {
  const Lanes small = decay(negative_size(x));
  return over(if_negative(x, small, all(1)), plus(small, all(1)));
}

// Each of these two ratios has just passed 1 at its limit.
IN_LOOP Lanes tanh_of(Lanes x) {
  x = within(x, 9.5f);
  const Lanes xx = times(x, x);
  const Lanes top = quartic(xx, 1.4269189e-8f, 2.1251015e-5f, 0.003534025f, 0.13413246f, 1);
  const Lanes bottom = quartic(xx, 8.145107e-7f, 3.3488616e-4f, 0.026022743f, 0.46746567f, 1);
  return within(over(times(x, top), bottom), 1);
}

IN_LOOP Lanes erf_of(Lanes x) {
  x = within(x, 4.2f);
  const Lanes xx = times(x, x);
  Lanes top = quartic(xx, 2.0664672e-6f, 2.8506335e-4f, 0.0037383905f, 0.05266822f, 0.18966784f);
  Lanes bottom = quartic(xx, 3.8270016e-5f, 0.0011573873f, 0.0149143655f, 0.11381938f, 0.5014215f);
  return within(over(times(x, then(top, xx, 1.1283791f)), then(bottom, xx, 1)), 1);
}

IN_LOOP Lanes gelu_of(Lanes x) {
  const float root_half = 0.70710678f;
  return times(x, then(erf_of(times(x, all(root_half))), all(0.5f), 0.5f));
}

IN_LOOP Lanes tanh_gelu_of(Lanes x) {
  const float linear = 0.79788456f, cubic = 0.044715f * linear;
  return times(x, then(tanh_of(times(x, then(times(x, x), all(cubic), linear))), all(0.5f), 0.5f));
}

IN_LOOP Lanes on_line(Lanes x, const float* intercepts, const float* slopes, Lanes places) {
  return plus(picked(intercepts, places), times(x, picked(slopes, places)));
}

IN_LOOP Lanes square_of(Lanes x) { return times(x, x); }

// Sets `count` values of `y` to a formula of `a`, which comes from `x`. The two may be one array.
#define MAP(y, x, count, formula)                                \
  do {                                                           \
    const float* from = (x);                                     \
    float* to = (y);                                             \
    for (int left = (count) / LANES; left > 0; --left) {         \
      const Lanes a = load(from);                                \
      store(to, formula);                                        \
      from += LANES, to += LANES;                                \
    }                                                            \
    for (int left = (count) % LANES; left > 0; --left) {         \
      const Lanes a = all(*from++);                              \
      *to++ = first_lane(formula);                               \
    }                                                            \
  } while (0)

// Gives the sum of a formula of `a` and `b`, which come from `x` and `w`. A float loses little over
// one stretch, and a double adds those.
#define RETURN_SUM(x, w, count, formula)                                      \
  enum { STRETCH = 256 };                                                     \
  double total = 0;                                                           \
  for (int steps = (count) / LANES; steps > 0; steps -= STRETCH) {            \
    Lanes sum = all(0);                                                       \
    for (int left = steps < STRETCH ? steps : STRETCH; left > 0; --left) {    \
      const Lanes a = load(x), b = load(w);                                   \
      sum = plus(sum, formula), (void)b;                                      \
      x += LANES, w += LANES;                                                 \
    }                                                                         \
    total += sum_of_lanes(sum);                                               \
  }                                                                           \
  for (int left = (count) % LANES; left > 0; --left) {                        \
    const Lanes a = all(*x++), b = all(*w++);                                 \
    total += first_lane(formula), (void)b;                                    \
  }                                                                           \
  return (float)total

static inline void vta_erf(float* y, const float* x, int count) { MAP(y, x, count, erf_of(a)); }
static inline void vta_tanh(float* y, const float* x, int count) { MAP(y, x, count, tanh_of(a)); }
static inline void vta_gelu(float* y, const float* x, int count) { MAP(y, x, count, gelu_of(a)); }

static inline void vta_tanh_gelu(float* y, const float* x, int count) {
  MAP(y, x, count, tanh_gelu_of(a));
}

static inline void vta_sigmoid(float* y, const float* x, int count) {
  MAP(y, x, count, sigmoid_of(a));
}

static inline void vta_square(float* y, const float* x, int count) {
  MAP(y, x, count, square_of(a));
}

// A line for each of so many segments, which are `width` wide from `start`. The outer two go on.
static inline void vta_on_segments(float* y, const float* x, int count, const float* intercepts,
                                   const float* slopes, int segments, float start, float width) {
  const Lanes density = all(1 / width), last = all((float)(segments - 1));
  MAP(y, x, count, on_line(a, intercepts, slopes, at_most(then(a, density, -start / width), last)));
}

static inline void vta_raise_to(float* y, const float* x, int count) {
  for (int left = count / LANES; left > 0; --left, x += LANES, y += LANES) {
    store(y, at_least(load(y), load(x)));
  }
  for (int left = count % LANES; left > 0; --left, ++y) {
    *y = first_lane(at_least(all(*y), all(*x++)));
  }
}

static inline void vta_add_to(float* y, const float* x, int count) {
  for (int left = count / LANES; left > 0; --left, x += LANES, y += LANES) {
    store(y, plus(load(y), load(x)));
  }
  for (int left = count % LANES; left > 0; --left) *y++ += *x++;
}

static inline float vta_dot(const float* x, const float* w, int count) {
  RETURN_SUM(x, w, count, times(a, b));
}

static inline float vta_sum(const float* x, int count) {
  const float* unused = x;
  RETURN_SUM(x, unused, count, a);
}

static inline float vta_squares_about(const float* x, int count, float mean) {
  const float* unused = x;
  RETURN_SUM(x, unused, count, square_of(minus(a, all(mean))));
}

static inline float vta_peak(const float* x, int count) {
  Lanes peak = all(-INFINITY);
  for (int left = count / LANES; left > 0; --left, x += LANES) peak = at_least(peak, load(x));
  for (int left = count % LANES; left > 0; --left) peak = at_least(peak, all(*x++));
  return highest_lane(peak);
}

static inline void vta_softmax(float* y, const float* x, int count) {
  const Lanes peak = all(vta_peak(x, count));
  MAP(y, x, count, decay(minus(a, peak)));
  const Lanes share = all(1 / vta_sum(y, count));
  MAP(y, y, count, times(a, share));
}

static inline void vta_normalise(float* y, const float* x, int count, int centres, float epsilon) {
  const float mean = centres ? vta_sum(x, count) / (float)count : 0;
  const Lanes inverse = all(1 / sqrtf(vta_squares_about(x, count, mean) / (float)count + epsilon));
  MAP(y, x, count, times(minus(a, all(mean)), inverse));
}

// y = (x - mean) * inverse * gain + offset
static inline void vta_standardise(float* y, const float* x, int count, float mean, float inverse,
                                   const float* gain, const float* offset) {
  for (int left = count / LANES; left > 0; --left) {
    const Lanes standard = times(minus(load(x), all(mean)), all(inverse));
    store(y, plus(times(standard, load(gain)), load(offset)));
    x += LANES, y += LANES, gain += LANES, offset += LANES;
  }
  for (int left = count % LANES; left > 0; --left) {
    *y++ = (*x++ - mean) * inverse * *gain++ + *offset++;
  }
}

#endif
