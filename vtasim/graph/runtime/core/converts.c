// A build of the converts for each kind of processor. The headers below have them as plain loops,
// written so that a compiler can vectorise them without reordering any floats.
#include "converts.h"

#include "fixed.h"
#include "moments.h"
#include "operands.h"
#include "planes.h"
#include "sums.h"

size_t vta_packed_bytes(const VtaLayout* layout) { return packed_bytes(layout); }
size_t vta_planes_bytes(const VtaPlanes* planes) { return planes_bytes(planes); }
size_t vta_quantise_work(const VtaQuantise* how) { return quantise_work(how); }
size_t vta_dequantise_work(const VtaDequantise* how) { return dequantise_work(how); }
size_t vta_split_work(const VtaOperand* how) { return split_work(how); }
size_t vta_join_work(const VtaSums* how) { return join_work(how); }
size_t vta_to_rows_work(const VtaToRows* how) { return rows_work(&how->planes); }
size_t vta_from_rows_work(const VtaFromRows* how) { return rows_work(&how->planes); }

void vta_moments(const float* values, size_t count, double found[4]) {
  moments(values, count, found);
}

#define BUILD(name, attributes)                                                                  \
  attributes static VtaTally quantise_##name(const VtaQuantise* how, const VtaMatrices* source,  \
                                             int8_t* packed, void* work) {                       \
    return quantise(how, source, packed, work);                                                  \
  }                                                                                              \
  attributes static VtaTally dequantise_##name(const VtaDequantise* how, const int8_t* packed,   \
                                               float* result, void* work) {                      \
    return dequantise(how, packed, result, work);                                                \
  }                                                                                              \
  attributes static int split_##name(size_t count, const VtaOperand* how,                        \
                                     const VtaMatrices* sources, int8_t* const* packed,          \
                                     double* const* facts, void* work) {                         \
    return split(count, how, sources, packed, facts, work);                                      \
  }                                                                                              \
  attributes static void join_##name(const VtaSums* how, const int8_t* packed,                   \
                                     const double* left, const double* right, void* result,      \
                                     void* work) {                                               \
    join(how, packed, left, right, result, work);                                                \
  }                                                                                              \
  attributes static VtaTally to_rows_##name(const VtaToRows* how, const VtaMatrices* source,     \
                                            int8_t* packed, void* work) {                        \
    return to_rows(how, source, packed, work);                                                   \
  }                                                                                              \
  attributes static VtaTally from_rows_##name(const VtaFromRows* how, const int8_t* packed,      \
                                              float* result, void* work) {                       \
    return from_rows(how, packed, result, work);                                                 \
  }                                                                                              \
  static const VtaConverts name = {#name, quantise_##name, dequantise_##name, split_##name,      \
                                   join_##name, to_rows_##name, from_rows_##name}

#if defined(__GNUC__) && defined(__x86_64__)
#define HAS_X86_BUILDS
BUILD(avx512, __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"))));
BUILD(avx2, __attribute__((target("avx2"))));
#endif
BUILD(portable, );

const VtaConverts* vta_converts(size_t place) {
#ifdef HAS_X86_BUILDS
  const int has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                         __builtin_cpu_supports("avx512vl");
  if (has_avx512 && !place--) return &avx512;
  if (__builtin_cpu_supports("avx2") && !place--) return &avx2;
#endif
  return place ? NULL : &portable;
}
