// ROWS on vectors of kLanes lanes. rows_kernels.cpp includes this once for each instruction set.

typedef int32_t Signed __attribute__((vector_size(kLanes * sizeof(int32_t))));
typedef uint32_t Unsigned __attribute__((vector_size(sizeof(Signed))));
typedef uint64_t Wide __attribute__((vector_size(sizeof(Signed))));

// These four are left to the instruction set.
VTASIM_INLINE Signed scaled(Signed values, Signed factors, const Rounding&);
VTASIM_INLINE Wide even_products(Signed, Signed);
// Brings each odd lane to the even one before it.
VTASIM_INLINE Signed odd_lanes(Signed);
// The 32-bit words at these places.
VTASIM_INLINE Signed look_up(const int8_t* table, Signed places);

VTASIM_INLINE Signed load(const int32_t* from) {
  Signed vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

VTASIM_INLINE void store(int32_t* to, Signed vector) { std::memcpy(to, &vector, sizeof vector); }

VTASIM_INLINE Signed plus(Signed a, Signed b) { return Signed(Unsigned(a) + Unsigned(b)); }

VTASIM_INLINE Signed clamped(Signed values, int32_t least, int32_t most) {
  const Signed low = Signed{} + least, high = Signed{} + most;
  const Signed above = values > low ? values : low;
  return above < high ? above : high;
}

VTASIM_INLINE Signed scaled_lane_by_lane(Signed values, Signed factors, uint32_t shift) {
  for (size_t lane = 0; lane < kLanes; ++lane)
    values[lane] = scaled_exactly(values[lane], factors[lane], shift);
  return values;
}

[[maybe_unused, gnu::noinline, gnu::cold]] VTASIM_TARGET Signed saturating(Signed values,
                                                                           Signed factors,
                                                                           uint32_t shift) {
  return scaled_lane_by_lane(values, factors, shift);
}

// What is known of one line, for one vector's width of one of its rows.
struct Line {
  Signed operand;     // or GROW's factor
  Signed total;       // of each lane so far; LENGTH's has half as many, and twice as wide
  Rounding rounding;  // GROW's
};

// `count` vectors, `stride` values apart. They lie *along* one line, or *across* as many lines.
struct Vectors {
  int32_t* first;
  size_t count, stride;
};

template <RowMap kMap, bool kAcross>
VTASIM_INLINE void map_as(const Rows& rows, const Vectors vectors, const Line* __restrict line) {
  const Rounding usual = kMap == kMapGrow ? line->rounding : Rounding::by(rows.shift);
  const Signed first_operand = line->operand;
  const int segment_bits = rows.segment_bits;
  [[maybe_unused]] const int8_t* const table = rows.table;
  int32_t* at = vectors.first;
  for (size_t left = vectors.count; left; --left, at += vectors.stride, line += kAcross) {
    const Signed x = load(at), operand = kAcross ? line->operand : first_operand;
    if constexpr (kMap == kMapAdd) {
      store(at, plus(x, operand));
    } else if constexpr (kMap == kMapCurve) {
      const Signed place = plus(x, operand);
      const Signed segment = clamped(place >> segment_bits, 0, kSegments - 1);
      const Signed entry = look_up(table, segment), value = Signed(Unsigned(entry) << 16) >> 16;
      store(at, plus(value, scaled(place - (segment << segment_bits), entry >> 16, usual)));
    } else {
      store(at, scaled(x, operand, kMap == kMapGrow && kAcross ? line->rounding : usual));
    }
  }
}

template <bool kAcross>
VTASIM_TARGET void map(const Rows& rows, const Vectors& vectors, const Line* line) {
  switch (rows.map) {
    case kMapAdd: return map_as<kMapAdd, kAcross>(rows, vectors, line);
    case kMapMultiply: return map_as<kMapMultiply, kAcross>(rows, vectors, line);
    case kMapGrow: return map_as<kMapGrow, kAcross>(rows, vectors, line);
    case kMapCurve: return map_as<kMapCurve, kAcross>(rows, vectors, line);
    default: return;
  }
}

template <RowReduce kReduce>
VTASIM_INLINE Signed with(Signed total, Signed y) {
  if constexpr (kReduce == kReduceSum) {
    return plus(total, y);
  } else if constexpr (kReduce == kReduceMax) {
    return total > y ? total : y;
  } else if constexpr (kReduce == kReducePeak) {
    const Signed negated = Signed(-Unsigned(y));
    const Unsigned size = Unsigned(y > negated ? y : negated), most = Unsigned(total);
    return Signed(most > size ? most : size);
  } else {
    const Signed even = clamped(y, -kMostFactor, kMostFactor), odd = odd_lanes(even);
    return Signed(Wide(total) + (even_products(even, even) + even_products(odd, odd)));
  }
}

template <RowReduce kReduce, bool kAcross>
VTASIM_INLINE void reduce_as(const Vectors vectors, Line* line) {
  Signed total = line->total;
  const int32_t* at = vectors.first;
  for (size_t left = vectors.count; left; --left, at += vectors.stride, line += kAcross) {
    total = with<kReduce>(kAcross ? line->total : total, load(at));
    if (kAcross) line->total = total;
  }
  if (!kAcross) line->total = total;
}

template <bool kAcross>
VTASIM_TARGET void reduce(const Rows& rows, const Vectors& vectors, Line* line) {
  switch (rows.reduce) {
    case kReduceSum: return reduce_as<kReduceSum, kAcross>(vectors, line);
    case kReduceMax: return reduce_as<kReduceMax, kAcross>(vectors, line);
    case kReducePeak: return reduce_as<kReducePeak, kAcross>(vectors, line);
    case kReduceLength: return reduce_as<kReduceLength, kAcross>(vectors, line);
    default: return;
  }
}

// A value that changes no total.
inline int32_t neutral(const Rows& rows) { return rows.reduce == kReduceMax ? INT32_MIN : 0; }

// `row` is the line's row of operands, if there are any, and the vector starts at `lane` of it.
VTASIM_INLINE void prepare(const Rows& rows, const int32_t* row, size_t lane, Line& line) {
  const uint32_t imm = rows.imm;
  if (rows.map == kMapGrow) {
    const uint32_t given = row ? *row : 0;
    const int32_t exponent =
        std::clamp(int32_t(rows.negate ? imm - given : imm + given), kLeastExponent, kMostExponent);
    line.operand = Signed{} + kPowers[exponent & (kOctave - 1)];
    line.rounding = Rounding::by(kPowerBits - (exponent >> kLogBits));
    return;
  }
  const Unsigned given = row ? Unsigned(load(row + lane)) : Unsigned{};
  const Signed operand = Signed(rows.negate ? imm - given : imm + given);
  line.operand = rows.map == kMapMultiply ? clamped(operand, -kMostFactor, kMostFactor) : operand;
}

template <class T, class Join>
VTASIM_INLINE T fold(const Signed& total, T result, Join join) {
  typedef T Part __attribute__((vector_size(16)));
  Part parts[sizeof total / sizeof(Part)];
  std::memcpy(parts, &total, sizeof parts);
  for (size_t at = 1; at < std::size(parts); ++at) parts[0] = join(parts[0], parts[at]);
  for (size_t at = 0; at < sizeof(Part) / sizeof(T); ++at) result = join(result, parts[0][at]);
  return result;
}

VTASIM_INLINE int32_t result_of(const Rows& rows, const Signed& total, int32_t start) {
  const auto sum = [](auto a, auto b) { return a + b; };
  const auto most = [](auto a, auto b) { return a > b ? a : b; };
  switch (rows.reduce) {
    case kReduceSum: return int32_t(fold<uint32_t>(total, start, sum));
    case kReduceMax: return fold<int32_t>(total, start, most);
    case kReducePeak: return logarithm(fold<uint32_t>(total, start, most));
    default: return logarithm(fold<uint64_t>(total, uint32_t(start), sum)) >> 1;
  }
}

// This many lines are worked on at once.
constexpr size_t kGroup = 64;

// Vectors across lines, of which only the first `belonging` lanes count.
VTASIM_TARGET void run_ragged(const Rows& rows, const Vectors& ends, int belonging, Line* lines) {
  Signed numbers;
  for (size_t lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  const Signed belongs = numbers < belonging, others = ~belongs & neutral(rows);
  alignas(Signed) int32_t counted[kGroup * kLanes];
  map<true>(rows, ends, lines);
  for (size_t i = 0; i < ends.count; ++i) {
    int32_t* at = ends.first + i * ends.stride;
    const Signed kept = load(at) & belongs;
    if (rows.map != kMapKeep) store(at, kept);
    store(counted + i * kLanes, kept | others);
  }
  reduce<true>(rows, {counted, ends.count, kLanes}, lines);
}

// `count` lines from `first` on, and of each the row that starts at value `row` of its elements.
VTASIM_TARGET void run_group(const Rows& rows, size_t first, size_t count, size_t row) {
  // Values are visited as they lie in memory, unless the other way has the only long loops.
  const size_t enough = std::min<size_t>(16, std::max<size_t>(count, rows.length));
  const size_t line_stride = rows.line_stride, element_stride = rows.element_stride;
  const bool across = line_stride < element_stride ? count >= enough : rows.length < enough;
  const bool maps = rows.map != kMapKeep, reduces = rows.reduce != kReduceNone;
  Line lines[kGroup];
  for (size_t i = 0; reduces && i < count; ++i) lines[i].total = Signed{} + neutral(rows);

  for (size_t lane = 0; lane < rows.block; lane += kLanes) {
    for (size_t i = 0; maps && i < count; ++i) {
      const size_t operand = (first + i) * rows.operand_stride + row;
      prepare(rows, rows.operands ? rows.operands + operand : nullptr, lane, lines[i]);
    }
    int32_t* const values = rows.values + first * line_stride + row + lane;
    const bool is_ragged = lane + kLanes > rows.last_lanes;
    const size_t whole = rows.length - is_ragged;
    for (size_t j = 0; across && j < whole; ++j) {
      const Vectors vectors{values + j * element_stride, count, line_stride};
      if (maps) map<true>(rows, vectors, lines);
      if (reduces) reduce<true>(rows, vectors, lines);
    }
    for (size_t i = 0; !across && i < count; ++i) {
      const Vectors vectors{values + i * line_stride, whole, element_stride};
      if (maps) map<false>(rows, vectors, lines + i);
      if (reduces) reduce<false>(rows, vectors, lines + i);
    }
    if (is_ragged)
      run_ragged(rows, {values + whole * element_stride, count, line_stride},
                 int(rows.last_lanes) - int(lane), lines);
  }

  for (size_t i = 0; reduces && i < count; ++i) {
    int32_t* to = rows.results + (first + i) * rows.batch * rows.block + row;
    const int32_t result = result_of(rows, lines[i].total, rows.accumulate ? *to : neutral(rows));
    for (size_t lane = 0; lane < rows.block; lane += kLanes) store(to + lane, Signed{} + result);
  }
}

void run(const Rows& rows) {
  for (size_t first = 0; first < rows.lines; first += kGroup)
    for (size_t b = 0; b < rows.batch; ++b)
      run_group(rows, first, std::min<size_t>(kGroup, rows.lines - first), b * rows.block);
}
