// For a file that has loops for several of x86's instruction sets.
#pragma once

#if defined(__x86_64__)
#ifndef __clang__  // GCC 12's own AVX-512 header sets these warnings off.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>

#define VTASIM_AVX2 __attribute__((target("avx2,fma")))
#define VTASIM_VNNI __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni")))
#endif
