// Compares neighbouring values with one value at once. Bit i of the result is set if value i equals
// it. These are too small to be worth choosing an instruction set for.
#pragma once

#include <cstdint>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace flotilla {

#if defined(__SSE2__)

inline uint32_t match_16(const char* values, char wanted) {
  const __m128i all = _mm_loadu_si128(reinterpret_cast<const __m128i*>(values));
  return static_cast<uint32_t>(_mm_movemask_epi8(_mm_cmpeq_epi8(all, _mm_set1_epi8(wanted))));
}

inline uint32_t match_8(const uint32_t* values, uint32_t wanted) {
  const auto four = [&](const uint32_t* first) {
    const __m128i all = _mm_loadu_si128(reinterpret_cast<const __m128i*>(first));
    const __m128i same = _mm_cmpeq_epi32(all, _mm_set1_epi32(static_cast<int>(wanted)));
    return static_cast<uint32_t>(_mm_movemask_ps(_mm_castsi128_ps(same)));
  };
  return four(values) | four(values + 4) << 4;
}

#else

template <class T>
uint32_t match(const T* values, unsigned count, T wanted) {
  uint32_t bits = 0;
  for (unsigned i = 0; i < count; ++i) bits |= uint32_t{values[i] == wanted} << i;
  return bits;
}

inline uint32_t match_16(const char* values, char wanted) {
  return match(values, 16, wanted);
}

inline uint32_t match_8(const uint32_t* values, uint32_t wanted) {
  return match(values, 8, wanted);
}

#endif

}  // namespace flotilla
