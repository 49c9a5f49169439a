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

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

template <class Word>
void split(const std::byte* HWY_RESTRICT elements, std::size_t count,
           std::byte* HWY_RESTRICT planes) {
#pragma GCC ivdep
  for (std::size_t i = 0; i < count; ++i) {
    Word word;
    std::memcpy(&word, elements + i * sizeof word, sizeof word);
    word = std::rotl(word, 1);
    for (std::size_t k = 0; k < sizeof word; ++k) {
      planes[k * count + i] = static_cast<std::byte>(word >> (8 * k));
    }
  }
}

template <class Word>
void join(const Planes planes, std::size_t count, std::byte* HWY_RESTRICT elements) {
#pragma GCC ivdep
  for (std::size_t i = 0; i < count; ++i) {
    Word word = 0;
    for (std::size_t k = 0; k < sizeof word; ++k) {
      word |= static_cast<Word>(static_cast<Word>(planes[k][i]) << (8 * k));
    }
    word = std::rotr(word, 1);
    std::memcpy(elements + i * sizeof word, &word, sizeof word);
  }
}

void split_planes(const std::byte* elements, std::size_t count, std::size_t width,
                  std::byte* planes) {
  if (width == 1) split<std::uint8_t>(elements, count, planes);
  if (width == 2) split<std::uint16_t>(elements, count, planes);
  if (width == 4) split<std::uint32_t>(elements, count, planes);
  if (width == 8) split<std::uint64_t>(elements, count, planes);
}

void join_planes(const Planes& planes, std::size_t count, std::size_t width, std::byte* elements) {
  if (width == 1) join<std::uint8_t>(planes, count, elements);
  if (width == 2) join<std::uint16_t>(planes, count, elements);
  if (width == 4) join<std::uint32_t>(planes, count, elements);
  if (width == 8) join<std::uint64_t>(planes, count, elements);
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

void join_planes(const Planes& planes, std::size_t count, std::size_t width, std::byte* elements) {
  HWY_DYNAMIC_DISPATCH(join_planes)(planes, count, width, elements);
}

}  // namespace tensorcas::kernels
#endif
