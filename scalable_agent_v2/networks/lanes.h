// Numbers in float32 and bfloat16, alone and in groups that fill one vector register.

#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

namespace {

using Bfloat16 = uint16_t;  // Its bits. Compilers do not vectorise loops over a struct.

float Load(float value) { return value; }
float Load(Bfloat16 bits) {
  const uint32_t wide = uint32_t{bits} << 16;
  float value;
  std::memcpy(&value, &wide, 4);
  return value;
}

void Store(float* place, float value) { *place = value; }
void Store(Bfloat16* place, float value) {  // To the nearest, and ties to even.
  uint32_t wide;
  std::memcpy(&wide, &value, 4);
  *place = (value == value ? wide + 0x7fff + (wide >> 16 & 1) : 0x7fc00000) >> 16;
}

// Neighbouring units or filters, as many as one register holds. GCC compares and shuffles a wider
// vector one number at a time.
#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
using LaneBits = uint32_t __attribute__((vector_size(kLanes * sizeof(uint32_t))));
using Bfloat16Lanes = Bfloat16 __attribute__((vector_size(kLanes * sizeof(Bfloat16))));

// A std::vector of these is aligned, which one of bare Lanes need not be.
struct alignas(sizeof(Lanes)) Cell {
  Lanes lanes;
};

Lanes LoadLanes(const float* place) {
  Lanes values;
  std::memcpy(&values, place, sizeof(values));
  return values;
}
Lanes LoadLanes(const Bfloat16* place) {
  Bfloat16Lanes bits;
  std::memcpy(&bits, place, sizeof(bits));
  return (Lanes)(__builtin_convertvector(bits, LaneBits) << 16);
}

void StoreLanes(float* place, Lanes values) { std::memcpy(place, &values, sizeof(values)); }
void StoreLanes(Bfloat16* place, Lanes values) {
  const LaneBits wide = (LaneBits)values, rounded = wide + 0x7fff + (wide >> 16 & 1);
  const LaneBits kept = values == values ? rounded : LaneBits{} + 0x7fc00000;
  const auto bits = __builtin_convertvector(kept >> 16, Bfloat16Lanes);
  std::memcpy(place, &bits, sizeof(bits));
}

void AddLanes(float* place, Lanes values) { StoreLanes(place, LoadLanes(place) + values); }

// Returns `values` where `sign` is above 0, and `values` times `slope` elsewhere.
Lanes Sloped(Lanes values, Lanes sign, float slope) { return sign > 0 ? values : values * slope; }

// Returns every second number of `a` and then of `b`, from the one at `kFirst`.
template <int kFirst, uint32_t... kLane>
Lanes EverySecond(Lanes a, Lanes b, std::integer_sequence<uint32_t, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (2 * kLane + kFirst)...);
#else
  return __builtin_shuffle(a, b, LaneBits{(2 * kLane + kFirst)...});
#endif
}

// Returns each row's sum, one in each lane. That costs far less than a sum for each row.
template <int kRows = kLanes>
Lanes SumEach(const Lanes* rows) {
  if constexpr (kRows == 1) {
    return *rows;
  } else {
    const Lanes a = SumEach<kRows / 2>(rows), b = SumEach<kRows / 2>(rows + kRows / 2);
    constexpr auto lanes = std::make_integer_sequence<uint32_t, kLanes>();
    return EverySecond<0>(a, b, lanes) + EverySecond<1>(a, b, lanes);
  }
}

}  // namespace
