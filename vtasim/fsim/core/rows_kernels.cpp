#include "rows_kernels.h"

#if defined(__AARCH64EL__)
#include <arm_neon.h>
#endif

#include "intrinsics.h"
#include "rows_tables.h"

namespace vtasim::fsim {
namespace {

int32_t scaled_exactly(int32_t value, int32_t factor, uint32_t shift) {
  const int64_t halves = int64_t{value} * factor * 2 >> shift;
  return int32_t(std::clamp<int64_t>((halves + 1) >> 1, INT32_MIN, INT32_MAX));
}

int32_t logarithm(uint64_t number) {
  if (!number) return 0;
  const int zeros = __builtin_clzll(number);
  return (63 - zeros) * kOctave + kLogarithms[(number << zeros >> (63 - kLogBits)) - kOctave];
}

// How to round a product with unsigned shifts alone. `bias` is a half, and enough to make every
// int32 positive, which leaves `offset` too much in the result. With any bit of `overflow` in the
// biased product, the result saturates.
struct Rounding {
  uint64_t shift, bias, overflow;
  uint32_t offset;

  static constexpr Rounding by(uint32_t shift) {
    const uint64_t lift = uint64_t{1} << std::min(31 + shift, 63u);
    return {shift, lift + (uint64_t{1} << shift >> 1), -(2 * lift), uint32_t(lift >> shift)};
  }
};

// Each namespace defines its vectors' width, and what `rows_loops.h` leaves to it.
namespace portable {
#define VTASIM_TARGET
constexpr size_t kLanes = 4;
#include "rows_loops.h"

#if defined(__AARCH64EL__)
Signed scaled(Signed values, Signed factors, const Rounding& rounding) {
  const int32x4_t a = int32x4_t(values), b = int32x4_t(factors);
  const int64x2_t shifts = vdupq_n_s64(-int64_t(rounding.shift));
  const int64x2_t low = vrshlq_s64(vmull_s32(vget_low_s32(a), vget_low_s32(b)), shifts);
  return Signed(vqmovn_high_s64(vqmovn_s64(low), vrshlq_s64(vmull_high_s32(a, b), shifts)));
}

Wide even_products(Signed a, Signed b) {
  return Wide(vmull_s32(vmovn_s64(int64x2_t(a)), vmovn_s64(int64x2_t(b))));
}
#else
Signed scaled(Signed values, Signed factors, const Rounding& rounding) {
  return scaled_lane_by_lane(values, factors, rounding.shift);
}

Wide even_products(Signed a, Signed b) {
  return Wide{uint64_t(int64_t{a[0]} * b[0]), uint64_t(int64_t{a[2]} * b[2])};
}
#endif

Signed odd_lanes(Signed a) { return Signed{a[1], a[1], a[3], a[3]}; }

Signed look_up(const int8_t* table, Signed places) {
  int32_t found[kLanes];
  for (size_t lane = 0; lane < kLanes; ++lane)
    std::memcpy(found + lane, table + places[lane] * sizeof *found, sizeof *found);
  return load(found);
}
#undef VTASIM_TARGET
}  // namespace portable

#if defined(__x86_64__)
namespace avx2 {
#define VTASIM_TARGET VTASIM_AVX2
constexpr size_t kLanes = 8;
#include "rows_loops.h"

VTASIM_TARGET Signed scaled(Signed values, Signed factors, const Rounding& r) {
  const Wide even = even_products(values, factors) + r.bias;
  const Wide odd = even_products(odd_lanes(values), odd_lanes(factors)) + r.bias;
  if (__builtin_expect(!_mm256_testz_si256(__m256i(even | odd), __m256i(Wide{} + r.overflow)), 0))
    return saturating(values, factors, r.shift);
  const __m256i shifts = __m256i(Wide{} + r.shift);
  const __m256i high = _mm256_shuffle_epi32(_mm256_srlv_epi64(__m256i(odd), shifts), 0xA0);
  const __m256i both = _mm256_blend_epi32(_mm256_srlv_epi64(__m256i(even), shifts), high, 0xAA);
  return Signed(Unsigned(both) - r.offset);
}

VTASIM_TARGET Wide even_products(Signed a, Signed b) {
  return Wide(_mm256_mul_epi32(__m256i(a), __m256i(b)));
}

VTASIM_TARGET Signed odd_lanes(Signed a) { return Signed(_mm256_shuffle_epi32(__m256i(a), 0xF5)); }

// Many processors take longer over a gather.
VTASIM_TARGET Signed look_up(const int8_t* table, Signed places) {
  asm("" : "+m"(places));  // Loading its lanes is quicker than extracting them.
  const auto* words = reinterpret_cast<const float*>(table);
#define VTASIM_WORD(lane) _mm256_broadcast_ss(words + places[lane])
#define VTASIM_PAIR(lane) _mm256_blend_ps(VTASIM_WORD(lane), VTASIM_WORD(lane + 1), 0xAA)
  return Signed(_mm256_blend_ps(_mm256_blend_ps(VTASIM_PAIR(0), VTASIM_PAIR(2), 0xCC),
                                _mm256_blend_ps(VTASIM_PAIR(4), VTASIM_PAIR(6), 0xCC), 0xF0));
#undef VTASIM_PAIR
#undef VTASIM_WORD
}
#undef VTASIM_TARGET
}  // namespace avx2

namespace avx512 {
#define VTASIM_TARGET VTASIM_VNNI
constexpr size_t kLanes = 16;
#include "rows_loops.h"

VTASIM_TARGET Signed scaled(Signed values, Signed factors, const Rounding& r) {
  const Wide even = even_products(values, factors) + r.bias;
  const Wide odd = even_products(odd_lanes(values), odd_lanes(factors)) + r.bias;
  if (__builtin_expect(_mm512_test_epi64_mask(__m512i(even | odd), __m512i(Wide{} + r.overflow)), 0))
    return saturating(values, factors, r.shift);
  const __m512i shifts = __m512i(Wide{} + r.shift);
  const __m512i both =
      _mm512_mask_shuffle_epi32(_mm512_srlv_epi64(__m512i(even), shifts), 0xAAAA,
                                _mm512_srlv_epi64(__m512i(odd), shifts), _MM_PERM_CCAA);
  return Signed(Unsigned(both) - r.offset);
}

VTASIM_TARGET Wide even_products(Signed a, Signed b) {
  return Wide(_mm512_mul_epi32(__m512i(a), __m512i(b)));
}

VTASIM_TARGET Signed odd_lanes(Signed a) {
  return Signed(_mm512_shuffle_epi32(__m512i(a), _MM_PERM_DDBB));
}

VTASIM_TARGET Signed look_up(const int8_t* table, Signed places) {
  const __m512i at = __m512i(places);
  const __m512i low =
      _mm512_permutex2var_epi32(_mm512_loadu_si512(table), at, _mm512_loadu_si512(table + 64));
  const __m512i high = _mm512_permutex2var_epi32(_mm512_loadu_si512(table + 128), at,
                                                 _mm512_loadu_si512(table + 192));
  return places < kSegments / 2 ? Signed(low) : Signed(high);
}
#undef VTASIM_TARGET
}  // namespace avx512
#endif

}  // namespace

void rows_portably(const Rows& rows) { portable::run(rows); }

#if defined(__x86_64__)
void rows_avx2(const Rows& rows) { avx2::run(rows); }
void rows_avx512(const Rows& rows) { avx512::run(rows); }
#endif

}  // namespace vtasim::fsim
