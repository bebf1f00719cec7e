// The NEON kernel with `sdot`, which adds four products of signed bytes to each lane of 32 bits.
#include "kernel.h"

#if defined(__AARCH64EL__)
#if defined(__ARM_FEATURE_DOTPROD)  // As on every Mac.
#define VTASIM_TARGET
#elif defined(__clang__)
#define VTASIM_TARGET __attribute__((target("dotprod")))
#else
// Older assemblers know `sdot` only from Armv8.2. GCC inlines nothing that was compiled for more
// than its caller, and a build for one's own CPU adds `crypto`, which no code here uses.
#define VTASIM_TARGET __attribute__((target("arch=armv8.2-a+crypto+dotprod")))
#endif
#include "kernel_neon.h"

#if defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace vtasim::fsim {
namespace {

// Assembly, since Clang before 16 hides the intrinsics unless the whole file is built for them.
struct SignedDots {
  static constexpr int kRows = 5;

  VTASIM_INLINE static Bytes arrange(Bytes weights) { return weights; }

  template <int kIndex, int kWidth>
  VTASIM_INLINE static void add_group(Words (&sums)[kWidth], const Bytes (&weights)[kWidth],
                                      Bytes inputs) {
    VTASIM_UNROLL for (int v = 0; v < kWidth; ++v)
      asm volatile("sdot %0.4s, %1.16b, %2.4b[%c3]"
                   : "+w"(sums[v])
                   : "w"(weights[v]), "w"(inputs), "i"(kIndex));
  }

  VTASIM_INLINE static void add_all(Words& sum, Bytes weights, Bytes inputs) {
    asm volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(inputs));
  }
};

bool cpu_has_dot_products() {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__linux__)
  constexpr unsigned long kAsimdDp = 1 << 20;  // HWCAP_ASIMDDP, which old headers lack
  return getauxval(AT_HWCAP) & kAsimdDp;
#elif defined(__APPLE__)
  int present = 0;
  size_t size = sizeof present;
  return !sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, nullptr, 0) && present;
#else
  return false;
#endif
}

}  // namespace

const Kernel* neon_dot_kernel() {
  static const Kernel kernel = [] {
    Kernel with_dots = *neon_kernel();
    with_dots.name = "neondot";
    with_dots.multiply = multiply_products<Shapes<SignedDots>>;
    return with_dots;
  }();
  return cpu_has_dot_products() ? &kernel : nullptr;
}

}  // namespace vtasim::fsim
#else
const vtasim::fsim::Kernel* vtasim::fsim::neon_dot_kernel() { return nullptr; }
#endif
