// Plain loops, compiled once for each SIMD target. They rely on the vectoriser, so the build gives
// this file -O3 in every configuration.

#include "kernels/cpu/planes.h"

#include <bit>
#include <cstdint>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/planes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Promises the vectoriser that the iterations of the next loop touch different memory.
#ifdef __clang__
#define TENSORCAS_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TENSORCAS_INDEPENDENT _Pragma("GCC ivdep")
#endif

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

template <class Word>
HWY_INLINE Word element(const std::byte* elements, std::size_t i) {
  Word word;
  std::memcpy(&word, elements + i * sizeof word, sizeof word);
  return word;
}

struct Rotation {
  template <class Word>
  HWY_INLINE Word undo(Word word, std::size_t /*i*/) const {
    return std::rotr(word, 1);
  }
};

struct Difference {
  const std::byte* base;

  template <class Word>
  HWY_INLINE Word undo(Word word, std::size_t i) const {
    return static_cast<Word>(element<Word>(base, i) + (word >> 1 ^ static_cast<Word>(-(word & 1))));
  }
};

template <class Word>
void split_words(const std::byte* HWY_RESTRICT elements, std::size_t count,
                 std::byte* HWY_RESTRICT planes) {
  TENSORCAS_INDEPENDENT
  for (std::size_t i = 0; i < count; ++i) {
    const Word word = std::rotl(element<Word>(elements, i), 1);
    for (std::size_t k = 0; k < sizeof word; ++k) {
      planes[k * count + i] = static_cast<std::byte>(word >> (8 * k));
    }
  }
}

template <class Word, class Transform>
void join_words(const Planes planes, const Transform transform, std::size_t count,
                std::byte* HWY_RESTRICT elements) {
  TENSORCAS_INDEPENDENT
  for (std::size_t i = 0; i < count; ++i) {
    Word word = 0;
    for (std::size_t k = 0; k < sizeof word; ++k) {
      word |= static_cast<Word>(static_cast<Word>(planes[k][i]) << (8 * k));
    }
    word = transform.undo(word, i);
    std::memcpy(elements + i * sizeof word, &word, sizeof word);
  }
}

void split_planes(const std::byte* elements, std::size_t count, std::size_t width,
                  std::byte* planes) {
  if (width == 1) split_words<std::uint8_t>(elements, count, planes);
  if (width == 2) split_words<std::uint16_t>(elements, count, planes);
  if (width == 4) split_words<std::uint32_t>(elements, count, planes);
  if (width == 8) split_words<std::uint64_t>(elements, count, planes);
}

template <class Transform>
void join(const Planes& planes, Transform transform, std::size_t count, std::size_t width,
          std::byte* elements) {
  if (width == 1) join_words<std::uint8_t>(planes, transform, count, elements);
  if (width == 2) join_words<std::uint16_t>(planes, transform, count, elements);
  if (width == 4) join_words<std::uint32_t>(planes, transform, count, elements);
  if (width == 8) join_words<std::uint64_t>(planes, transform, count, elements);
}

void join_planes(const Planes& planes, const std::byte* base, std::size_t count, std::size_t width,
                 std::byte* elements) {
  if (base == nullptr) return join(planes, Rotation{}, count, width, elements);
  join(planes, Difference{base}, count, width, elements);
}

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorcas::kernels {

HWY_EXPORT(split_planes);
HWY_EXPORT(join_planes);

void split_planes(const std::byte* elements, std::size_t count, std::size_t width,
                  std::byte* planes) {
  HWY_DYNAMIC_DISPATCH(split_planes)(elements, count, width, planes);
}

void join_planes(const Planes& planes, const std::byte* base, std::size_t count, std::size_t width,
                 std::byte* elements) {
  HWY_DYNAMIC_DISPATCH(join_planes)(planes, base, count, width, elements);
}

}  // namespace tensorcas::kernels
#endif
