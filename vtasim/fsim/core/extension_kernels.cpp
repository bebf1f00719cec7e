#include "extension_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "intrinsics.h"
#include "rows_tables.h"

// GCC unrolls a short loop before it would vectorise it, and then does not.
#define VTASIM_KEEP_LOOP _Pragma("GCC unroll 1")

namespace vtasim::fsim {

Requant::Requant(size_t block) {
  for (auto* column : {&bias, &multiplier, &shift, &zero_point, &low, &high}) column->resize(block);
  for (auto* column : {&scale, &lowest, &highest}) column->resize(block);
}

void Requant::decode(const int8_t* element) {
  struct {
    int32_t bias;
    uint32_t multiplier;
    int8_t shift, zero_point, low, high;
  } record;
  for (size_t o = 0; o < bias.size(); ++o) {
    std::memcpy(&record, element + o * kRecordBytes, sizeof record);
    bias[o] = record.bias;
    multiplier[o] = record.multiplier & 0xFFFFFF;
    shift[o] = record.shift & 63;
    zero_point[o] = record.zero_point, low[o] = record.low, high[o] = record.high;
  }
  // Apart from the loop above, this one becomes vectors.
  for (size_t o = 0, block = bias.size(); o < block; ++o) {
    constexpr int kExponentOfOne = 1023, kFractionBits = 52;
    const uint64_t bits = uint64_t(uint32_t(kExponentOfOne - shift[o])) << kFractionBits;
    double unit;
    std::memcpy(&unit, &bits, sizeof unit);
    scale[o] = multiplier[o] * unit;
    lowest[o] = kRounder + (low[o] - zero_point[o]);
    highest[o] = kRounder + (high[o] - zero_point[o]);
  }
}

namespace {

// A wide value's high byte makes up for a low one that reads as negative.
constexpr int32_t kHalfByte = 128;

template <Byte kByte>
void requantise_portably(int8_t* to, const int32_t* from, size_t rows, const Requant& r) {
  const size_t block = r.bias.size();
  for (size_t o = 0; o < block; ++o) {
    const uint32_t bias = r.bias[o], shift = r.shift[o];
    constexpr bool kWide = kByte != Byte::kOnly;
    const int64_t multiplier = r.multiplier[o], zero_point = kWide ? 0 : r.zero_point[o];
    const int64_t low = kWide ? kLeastWide : r.low[o], high = kWide ? kMostWide : r.high[o];
    // Without a shift there is nothing to round.
    const int64_t rounds = shift != 0, nearly_half = rounds ? (int64_t{1} << (shift - 1)) - 1 : 0;
    for (size_t at = o; at < rows * block; at += block) {
      const int64_t product = int32_t(uint32_t(from[at]) + bias) * multiplier;
      const int64_t rounded = (product + nearly_half + (product >> shift & rounds)) >> shift;
      const int64_t value = std::min(std::max(rounded + zero_point, low), high);
      to[at] = int8_t(kByte == Byte::kHigh ? (value + kHalfByte) >> 8 : value);
    }
  }
}

void look_up_portably(int8_t* bytes, size_t count, const int8_t* table) {
  std::transform(bytes, bytes + count, bytes, [&](int8_t byte) { return table[uint8_t(byte)]; });
}

// A `Step` is made from a weight tile, and then adds one row of inputs to one of accumulators.
template <class Step>
void run_steps(const Steps& steps, const Operands& m) {
  const auto [outer, inner, batch] = steps;
  const size_t block = m.block, lanes = batch * block;
  const auto* inp = reinterpret_cast<const typename Step::Input*>(m.inp);
  const int8_t* held = m.wgt[0];
  Step step(held, block);
  // Mostly one tile serves the whole of the inner loop.
  const size_t together = inner.step.wgt ? 1 : inner.extent;
  for (size_t o = 0; o < outer.extent; ++o) {
    for (size_t i = 0; i < inner.extent; i += together) {
      const int8_t* tile = m.wgt[o * outer.step.wgt + i * inner.step.wgt];
      if (tile != held) step = Step(held = tile, block);
      for (size_t row = 0; row < lanes; row += block) {
        int32_t* dst = m.acc + (o * outer.step.dst + i * inner.step.dst) * lanes + row;
        const auto* src = inp + (o * outer.step.src + i * inner.step.src) * lanes + row;
        for (size_t left = together; left; --left) {
          step(dst, src, lanes);
          dst += inner.step.dst * lanes, src += inner.step.src * lanes;
        }
      }
    }
  }
}

// The kernels hold an input as a signed integer, or as an unsigned byte with 128 added.
template <class T>
int32_t value_of(T input) { return std::is_signed_v<T> ? input : input - 128; }

// Steps are compiled for each usual block, since only loops of constant length become vectors.
constexpr size_t kAnyBlock = 0;

// Shuffling a tile's two halves together, as a pack of cards, rotates the bits of each byte's place
// by one. Compilers make vectors of that.
template <size_t kBlock>
void transpose(int8_t* __restrict to, const int8_t* from, size_t block) {
  if constexpr (kBlock == kAnyBlock) {
    for (size_t o = 0; o < block; ++o)
      for (size_t i = 0; i < block; ++i) to[o * block + i] = from[i * block + o];
  } else {
    constexpr size_t kHalf = kBlock * kBlock / 2;
    int8_t pack[2 * kHalf];
    for (size_t turned = 1; turned < kBlock; turned *= 2) {
      std::memcpy(pack, turned == 1 ? from : to, sizeof pack);
      VTASIM_KEEP_LOOP
      for (size_t at = 0; at < kHalf; ++at) to[2 * at] = pack[at], to[2 * at + 1] = pack[kHalf + at];
    }
  }
}

// As in the hardware: a group's three taps, side by side, are multiplied by each of its rows.
template <class T, size_t kBlock>
struct Depthwise {
  using Input = T;
  static constexpr size_t kGroup = kBlock / kDepthwiseGroups;
  int16_t weights[kBlock * kBlock];

  Depthwise(const int8_t* tile, size_t) { std::copy_n(tile, kBlock * kBlock, weights); }

  void operator()(int32_t* __restrict acc, const T* inp, size_t lanes) const {
    int16_t taps[kDepthwiseGroups][kBlock] = {};
    for (size_t group = 0; group < kDepthwiseGroups; ++group)
      for (size_t tap = 0; tap < kDepthwiseTaps; ++tap)
        for (size_t j = 0; j < kGroup; ++j)
          taps[group][tap * kGroup + j] = value_of(inp[tap * lanes + group * kGroup + j]);
    for (size_t o = 0; o < kBlock; ++o) {
      int32_t sum = 0;
      VTASIM_KEEP_LOOP
      for (size_t j = 0; j < kBlock; ++j) sum += taps[o / kGroup][j] * weights[o * kBlock + j];
      acc[o] = int32_t(uint32_t(acc[o]) + sum);
    }
  }
};

template <class T>
struct Depthwise<T, kAnyBlock> {
  using Input = T;
  const int8_t* tile;
  size_t block;

  Depthwise(const int8_t* tile, size_t block) : tile(tile), block(block) {}

  void operator()(int32_t* acc, const T* inp, size_t lanes) const {
    const size_t group = block / kDepthwiseGroups;
    for (size_t first = 0; first < block; first += group) {
      for (size_t o = first; o < first + group; ++o) {
        uint32_t sum = acc[o];
        for (size_t tap = 0; tap < kDepthwiseTaps; ++tap)
          for (size_t j = 0; j < group; ++j)
            sum += value_of(inp[tap * lanes + first + j]) * tile[o * block + tap * group + j];
        acc[o] = int32_t(sum);
      }
    }
  }
};

template <class T, size_t kBlock>
struct Scale {
  using Input = T;
  std::conditional_t<kBlock == kAnyBlock, std::vector<int32_t>, std::array<int32_t, kBlock>> factors;

  Scale(const int8_t* tile, size_t block) {
    if constexpr (kBlock == kAnyBlock) factors.resize(block);
    const int8_t *middle = tile + block, *high = middle + block;
    for (size_t o = 0; o < factors.size(); ++o)
      factors[o] = uint8_t(tile[o]) + 256 * uint8_t(middle[o]) + 65536 * high[o];
  }

  void operator()(int32_t* __restrict acc, const T* inp, size_t) const {
    const size_t block = factors.size();
    VTASIM_KEEP_LOOP
    for (size_t o = 0; o < block; ++o)
      acc[o] = int32_t(uint32_t(acc[o]) + value_of(inp[o]) * factors[o]);
  }
};

#if defined(__x86_64__)
constexpr double kLowestWide = Requant::kRounder + kLeastWide;
constexpr double kHighestWide = Requant::kRounder + kMostWide;

VTASIM_AVX2 __m256i load_256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

VTASIM_AVX2 __m256i load_twice(const void* from) {
  return _mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}

// A fused multiply-add rounds the exact product once, just as the definition does. A product too
// large for that to hold is far beyond the limits.
template <Byte kByte>
VTASIM_AVX2 __m256 rounded(__m128i total, const Requant& r, size_t o) {
  const __m256d sum = _mm256_fmadd_pd(_mm256_cvtepi32_pd(total), _mm256_loadu_pd(&r.scale[o]),
                                      _mm256_set1_pd(Requant::kRounder));
  constexpr bool kWide = kByte != Byte::kOnly;
  const __m256d lowest = kWide ? _mm256_set1_pd(kLowestWide) : _mm256_loadu_pd(&r.lowest[o]);
  const __m256d highest = kWide ? _mm256_set1_pd(kHighestWide) : _mm256_loadu_pd(&r.highest[o]);
  return _mm256_castpd_ps(_mm256_min_pd(_mm256_max_pd(sum, lowest), highest));
}

template <Byte kByte>
[[gnu::flatten]] VTASIM_AVX2 void requantise_avx2(int8_t* __restrict to, const int32_t* from,
                                                  size_t rows, const Requant& r) {
  const size_t block = r.bias.size();
  for (size_t o = 0; o < block; o += 8) {
    for (size_t at = o; at < rows * block; at += block) {
      const __m256i total = _mm256_add_epi32(load_256(from + at), load_256(&r.bias[o]));
      const __m256 low = rounded<kByte>(_mm256_castsi256_si128(total), r, o);
      const __m256 high = rounded<kByte>(_mm256_extracti128_si256(total, 1), r, o + 4);
      const __m256i even_words = _mm256_castps_si256(_mm256_shuffle_ps(low, high, 0x88));
      __m256i values = _mm256_permute4x64_epi64(even_words, 0xD8);
      if constexpr (kByte == Byte::kOnly) {
        values = _mm256_add_epi32(values, load_256(&r.zero_point[o]));
      } else if constexpr (kByte == Byte::kLow) {
        values = _mm256_srai_epi32(_mm256_slli_epi32(values, 24), 24);
      } else {
        values = _mm256_srai_epi32(_mm256_add_epi32(values, _mm256_set1_epi32(kHalfByte)), 8);
      }
      const __m128i halves =
          _mm_packs_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
      _mm_storel_epi64(reinterpret_cast<__m128i*>(to + at), _mm_packs_epi16(halves, halves));
    }
  }
}

// A shuffle looks in sixteen entries, and gives zero for an index with its top bit set.
VTASIM_AVX2 void look_up_avx2(int8_t* bytes, size_t count, const int8_t* table) {
  constexpr size_t kEntries = sizeof(__m128i), kShuffles = 256 / kEntries;
  const __m256i sets_top_bit = _mm256_set1_epi8(128 - kEntries);
  for (; count >= sizeof(__m256i); count -= sizeof(__m256i), bytes += sizeof(__m256i)) {
    __m256i keys = load_256(bytes), values = _mm256_setzero_si256();
    for (size_t at = 0; at < kShuffles; ++at) {
      const __m256i found =
          _mm256_shuffle_epi8(load_twice(table + at * kEntries), _mm256_adds_epu8(keys, sets_top_bit));
      values = _mm256_or_si256(values, found);
      keys = _mm256_sub_epi8(keys, _mm256_set1_epi8(kEntries));
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(bytes), values);
  }
  look_up_portably(bytes, count, table);
}

// A vector holds two neighbouring weights of each of eight outputs.
template <size_t kBlock>
struct DepthwiseAvx2 {
  using Input = int16_t;
  static constexpr size_t kOutputs = 8, kGroup = kBlock / kDepthwiseGroups, kPairs = kGroup / 2;
  __m256i weights[kBlock / kOutputs][kDepthwiseTaps * kPairs];

  VTASIM_AVX2 DepthwiseAvx2(const int8_t* tile, size_t) {
    for (size_t first = 0; first < kBlock; first += kOutputs) {
      for (size_t pair = 0; pair < kDepthwiseTaps * kPairs; ++pair) {
        int16_t p[kOutputs];
        for (size_t o = 0; o < kOutputs; ++o)
          std::memcpy(&p[o], tile + (first + o) * kBlock + 2 * pair, sizeof p[o]);
        weights[first / kOutputs][pair] =
            _mm256_cvtepi8_epi16(_mm_setr_epi16(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]));
      }
    }
  }

  VTASIM_AVX2 void operator()(int32_t* acc, const int16_t* inp, size_t lanes) const {
    static_assert(kGroup <= kOutputs, "eight outputs must see only their own eight inputs");
    const auto start = [](int o) { return int(o / kGroup * kPairs); };
    const __m256i first_pairs = _mm256_setr_epi32(start(0), start(1), start(2), start(3), start(4),
                                                  start(5), start(6), start(7));
    for (size_t first = 0; first < kBlock; first += kOutputs) {
      __m256i sums = load_256(acc + first);
      for (size_t tap = 0; tap < kDepthwiseTaps; ++tap) {
        const __m256 inputs = _mm256_castsi256_ps(load_twice(inp + tap * lanes + first));
        for (size_t pair = 0; pair < kPairs; ++pair) {
          const __m256i places = _mm256_add_epi32(first_pairs, _mm256_set1_epi32(pair));
          const __m256i spread = _mm256_castps_si256(_mm256_permutevar_ps(inputs, places));
          const __m256i& factors = weights[first / kOutputs][tap * kPairs + pair];
          sums = _mm256_add_epi32(sums, _mm256_madd_epi16(spread, factors));
        }
      }
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(acc + first), sums);
    }
  }
};

template <>
struct DepthwiseAvx2<kAnyBlock> : Depthwise<int16_t, kAnyBlock> {
  using Depthwise::Depthwise;
};

// The same as `rounded` above.
template <Byte kByte>
VTASIM_VNNI __m512i rounded(__m256i total, const Requant& r, size_t o) {
  const __m512d sum = _mm512_fmadd_pd(_mm512_cvtepi32_pd(total), _mm512_loadu_pd(&r.scale[o]),
                                      _mm512_set1_pd(Requant::kRounder));
  constexpr bool kWide = kByte != Byte::kOnly;
  const __m512d lowest = kWide ? _mm512_set1_pd(kLowestWide) : _mm512_loadu_pd(&r.lowest[o]);
  const __m512d highest = kWide ? _mm512_set1_pd(kHighestWide) : _mm512_loadu_pd(&r.highest[o]);
  return _mm512_castpd_si512(_mm512_min_pd(_mm512_max_pd(sum, lowest), highest));
}

VTASIM_VNNI __m512i lane_numbers() {
  return _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

template <Byte kByte>
[[gnu::flatten]] VTASIM_VNNI void requantise_vnni(int8_t* __restrict to, const int32_t* from,
                                                  size_t rows, const Requant& r) {
  const size_t block = r.bias.size();
  const __m512i even_words = _mm512_slli_epi32(lane_numbers(), 1);
  for (size_t o = 0; o < block; o += 16) {
    for (size_t at = o; at < rows * block; at += block) {
      const __m512i total =
          _mm512_add_epi32(_mm512_loadu_si512(from + at), _mm512_loadu_si512(&r.bias[o]));
      const __m512i low = rounded<kByte>(_mm512_castsi512_si256(total), r, o);
      const __m512i high = rounded<kByte>(_mm512_extracti64x4_epi64(total, 1), r, o + 8);
      __m512i values = _mm512_permutex2var_epi32(low, even_words, high);
      if constexpr (kByte == Byte::kOnly) {
        values = _mm512_add_epi32(values, _mm512_loadu_si512(&r.zero_point[o]));
      } else if constexpr (kByte == Byte::kHigh) {
        values = _mm512_srai_epi32(_mm512_add_epi32(values, _mm512_set1_epi32(kHalfByte)), 8);
      }
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + at), _mm512_cvtepi32_epi8(values));
    }
  }
}

// For blocks of 16. A group's four inputs are one 32-bit word, and so are a tap's four weights.
struct DepthwiseVnni {
  using Input = uint8_t;
  __m512i weights[kDepthwiseTaps];
  __m512i start;  // takes away what the inputs' offset adds

  // Between the outputs' order and that in which each quarter of a vector has one of each group.
  VTASIM_VNNI static __m512i transposed(__m512i lanes) {
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_permutexvar_epi32(order, lanes);
  }

  VTASIM_VNNI DepthwiseVnni(const int8_t* tile, size_t) {
    __m512i quarters[4], excess = _mm512_setzero_si512();
    std::memcpy(quarters, tile, sizeof quarters);
    for (size_t tap = 0; tap < kDepthwiseTaps; ++tap) {
      const __m512i words =
          _mm512_add_epi32(_mm512_slli_epi32(lane_numbers(), 2), _mm512_set1_epi32(tap));
      const __m512i low = _mm512_permutex2var_epi32(quarters[0], words, quarters[1]);
      const __m512i high = _mm512_permutex2var_epi32(quarters[2], words, quarters[3]);
      weights[tap] = transposed(_mm512_mask_blend_epi32(0xFF00, low, high));
      excess = _mm512_dpbusd_epi32(excess, _mm512_set1_epi8(-128), weights[tap]);
    }
    start = _mm512_sub_epi32(_mm512_setzero_si512(), excess);
  }

  VTASIM_VNNI void operator()(int32_t* acc, const uint8_t* inp, size_t lanes) const {
    __m512i sum = start;
    for (size_t tap = 0; tap < kDepthwiseTaps; ++tap) {
      const __m128i inputs = _mm_loadu_si128(reinterpret_cast<const __m128i*>(inp + tap * lanes));
      sum = _mm512_dpbusd_epi32(sum, _mm512_broadcast_i32x4(inputs), weights[tap]);
    }
    sum = transposed(sum);
    _mm512_storeu_si512(acc, _mm512_add_epi32(_mm512_loadu_si512(acc), sum));
  }
};

// For blocks of 16, of which GCC would make four narrow vectors.
struct ScaleVnni {
  using Input = uint8_t;
  __m512i factors;

  VTASIM_VNNI ScaleVnni(const int8_t* tile, size_t)
      : factors(_mm512_loadu_si512(Scale<Input, kUsualLanes>(tile, kUsualLanes).factors.data())) {}

  VTASIM_VNNI void operator()(int32_t* acc, const uint8_t* inp, size_t) const {
    const __m128i held = _mm_loadu_si128(reinterpret_cast<const __m128i*>(inp));
    const __m512i inputs = _mm512_cvtepi8_epi32(held ^ _mm_set1_epi8(-128));
    const __m512i products = _mm512_mullo_epi32(inputs, factors);
    _mm512_storeu_si512(acc, _mm512_add_epi32(_mm512_loadu_si512(acc), products));
  }
};

template <class Step>
[[gnu::flatten]] VTASIM_AVX2 void run_avx2(const Steps& steps, const Operands& m) {
  run_steps<Step>(steps, m);
}

template <class Step>
[[gnu::flatten]] VTASIM_VNNI void run_vnni(const Steps& steps, const Operands& m) {
  run_steps<Step>(steps, m);
}
#endif

#define VTASIM_EACH_BYTE(loop) \
  std::array<Requantise, 3> { loop<Byte::kOnly>, loop<Byte::kLow>, loop<Byte::kHigh> }

template <size_t kBlock>
ExtensionKernel for_block([[maybe_unused]] const Kernel& kernel) {
#if defined(__x86_64__)
  const std::string_view name = kernel.name;
  if (name == "avx512vnni") {
    using Taps = std::conditional_t<kBlock == kUsualLanes, DepthwiseVnni, Depthwise<uint8_t, kBlock>>;
    using Factors = std::conditional_t<kBlock == kUsualLanes, ScaleVnni, Scale<uint8_t, kBlock>>;
    const bool narrow = kBlock != kAnyBlock && kBlock < kUsualLanes;
    return {narrow ? VTASIM_EACH_BYTE(requantise_avx2) : VTASIM_EACH_BYTE(requantise_vnni),
            look_up_avx2, run_vnni<Taps>, run_vnni<Factors>,
            narrow ? rows_avx2 : rows_avx512, transpose<kBlock>};
  }
  if (name == "avx2" && __builtin_cpu_supports("fma"))
    return {VTASIM_EACH_BYTE(requantise_avx2), look_up_avx2, run_avx2<DepthwiseAvx2<kBlock>>,
            run_avx2<Scale<int16_t, kBlock>>, rows_avx2, transpose<kBlock>};
#elif defined(__AARCH64EL__)
  if (kernel.inp_bytes == sizeof(int8_t))
    return {VTASIM_EACH_BYTE(requantise_portably), look_up_portably,
            run_steps<Depthwise<int8_t, kBlock>>, run_steps<Scale<int8_t, kBlock>>, rows_portably,
            transpose<kBlock>};
#endif
  return {VTASIM_EACH_BYTE(requantise_portably), look_up_portably,
          run_steps<Depthwise<int16_t, kBlock>>, run_steps<Scale<int16_t, kBlock>>, rows_portably,
          transpose<kBlock>};
}

}  // namespace

ExtensionKernel extension_kernel(const Kernel& kernel, size_t block) {
  switch (block) {
    case 8: return for_block<8>(kernel);
    case 16: return for_block<16>(kernel);
    case 32: return for_block<32>(kernel);
    default: return for_block<kAnyBlock>(kernel);
  }
}

}  // namespace vtasim::fsim
