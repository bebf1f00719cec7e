// What the parts of the AVX2 kernel share.
#pragma once

#include <immintrin.h>

#define VTASIM_TARGET __attribute__((target("avx2")))
#include "kernel_panels.h"

namespace vtasim::fsim {
namespace {

using Vector = __m256i;

VTASIM_TARGET inline __m128i load_16(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

VTASIM_TARGET inline Vector load_32(const void* from) {
  return _mm256_loadu_si256(static_cast<const Vector*>(from));
}

VTASIM_TARGET inline Vector load_halves(const int8_t* low, const int8_t* high) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(load_16(low)), load_16(high), 1);
}

}  // namespace
}  // namespace vtasim::fsim
