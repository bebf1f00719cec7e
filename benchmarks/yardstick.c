// How fast one core is, so that a simulator's speed can be given as a ratio to it.
//
//     yardstick [scalar | avx2 | avx512vnni]
//
// It prints, as JSON, the speed of plain C and the peak of the instruction set that is named,
// or else of the widest that the processor has. A multiply and an add are two operations.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
  BLOCK = 16,          // A product is a vector of this length by a square matrix, as in VTA.
  PRODUCTS = 64,       // So few different ones that they stay in the nearest cache.
  SWEEPS = 1500,       // Over those, in one trial.
  CHAINS = 10,         // Independent sums, enough to hide an instruction's latency.
  LINKS = 1000 * 1000, // Additions to each, in one trial.
  TRIALS = 30,         // The quickest counts, since noise only ever slows one down.
};

// These are visible outside the file, so the compiler cannot fold their values away.
int8_t vectors[PRODUCTS][BLOCK];
int8_t matrices[PRODUCTS][BLOCK][BLOCK];
int32_t totals[PRODUCTS][BLOCK];

// Each workload returns the number of multiply-adds that it made.
typedef double Workload(void);

static double plain_c(void) {
  for (int sweep = 0; sweep < SWEEPS; ++sweep)
    for (int product = 0; product < PRODUCTS; ++product)
      for (int row = 0; row < BLOCK; ++row) {
        int32_t total = totals[product][row];
        for (int column = 0; column < BLOCK; ++column)
          total += matrices[product][row][column] * vectors[product][column];
        totals[product][row] = total;
      }
  return (double)SWEEPS * PRODUCTS * BLOCK * BLOCK;
}

#ifdef __x86_64__
#include <immintrin.h>

// The compiler must take the register as read and changed, and so repeat the work on it.
#define OPAQUE(value) __asm__ volatile("" : "+v"(value))

// AVX2's own int8 product saturates, so exact sums need operands of 16 bits.
__attribute__((target("avx2"))) static double avx2(void) {
  __m256i operand = _mm256_set1_epi16(1), chains[CHAINS] = {0};
  for (int link = 0; link < LINKS; ++link)
#pragma GCC unroll CHAINS
    for (int chain = 0; chain < CHAINS; ++chain) {
      OPAQUE(operand);
      chains[chain] = _mm256_add_epi32(chains[chain], _mm256_madd_epi16(operand, operand));
      OPAQUE(chains[chain]);
    }
  return (double)LINKS * CHAINS * (sizeof operand / sizeof(int16_t));
}

__attribute__((target("avx512f,avx512vnni"))) static double avx512vnni(void) {
  __m512i operand = _mm512_set1_epi8(1), chains[CHAINS] = {0};
  for (int link = 0; link < LINKS; ++link)
#pragma GCC unroll CHAINS
    for (int chain = 0; chain < CHAINS; ++chain)
      // Not the intrinsic, around which GCC 12 copies registers.
      __asm__ volatile("vpdpbusd %[by], %[by], %[sum]"
                       : [sum] "+v"(chains[chain])
                       : [by] "v"(operand));
  return (double)LINKS * CHAINS * sizeof operand;
}
#endif

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * now.tv_sec + now.tv_nsec;
}

static double gops(Workload *workload) {
  double quickest = 0;
  for (int trial = 0; trial < TRIALS; ++trial) {
    double began = nanoseconds();
    double operations = 2 * workload();
    double speed = operations / (nanoseconds() - began);
    quickest = speed > quickest ? speed : quickest;
  }
  return quickest;
}

int main(int count, char **arguments) {
  const struct {
    const char *name;
    bool present;
    Workload *workload;
  } widest_first[] = {
#ifdef __x86_64__
      {"avx512vnni", __builtin_cpu_supports("avx512vnni"), avx512vnni},
      {"avx2", __builtin_cpu_supports("avx2"), avx2},
#endif
      {"scalar", true, plain_c},
  };
  for (size_t at = 0; at < sizeof widest_first / sizeof *widest_first; ++at) {
    const char *name = widest_first[at].name;
    if (widest_first[at].present && (count < 2 || strcmp(arguments[1], name) == 0)) {
      printf("{\"peak\": \"%s\", \"peak_gops\": %f, \"scalar_gops\": %f}\n", name,
             gops(widest_first[at].workload), gops(plain_c));
      return 0;
    }
  }
  fprintf(stderr, "this processor has no instruction set named %s\n", arguments[1]);
  return 1;
}
