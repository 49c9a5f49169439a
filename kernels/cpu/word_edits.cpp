#include "kernels/cpu/word_edits.h"

#include <algorithm>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/word_edits.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kWord = sizeof(WordEdit::value);
constexpr std::size_t kWordsInAMask = 64;

/// Bit i is set if word i differs. `count` is at most kWordsInAMask.
HWY_INLINE std::uint64_t words_that_differ(const std::byte* a, const std::byte* b,
                                           std::size_t count) {
  std::uint64_t mask = 0;
#if HWY_TARGET != HWY_SCALAR
  if (count == kWordsInAMask) {
    const hn::CappedTag<std::uint32_t, kWordsInAMask> d;
    const hn::Repartition<std::uint8_t, decltype(d)> bytes;
    const auto words_at = [&](const std::byte* at) HWY_ATTR {
      return hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(at)));
    };
    for (std::size_t i = 0; i < kWordsInAMask; i += hn::Lanes(d)) {
      std::uint64_t equal = 0;
      hn::StoreMaskBits(d, hn::Eq(words_at(a + i * kWord), words_at(b + i * kWord)),
                        reinterpret_cast<std::uint8_t*>(&equal));
      mask |= equal << i;
    }
    return ~mask;
  }
#endif
  for (std::size_t i = 0; i < count; ++i)
    mask |= std::uint64_t{std::memcmp(a + i * kWord, b + i * kWord, kWord) != 0} << i;
  return mask;
}

std::optional<std::size_t> find_word_edits(const std::byte* before, const std::byte* after,
                                           std::size_t count, std::span<WordEdit> room) {
  std::size_t found = 0;
  for (std::size_t first = 0; first < count; first += kWordsInAMask) {
    std::uint64_t mask = words_that_differ(before + first * kWord, after + first * kWord,
                                           std::min(kWordsInAMask, count - first));
    if (found + std::popcount(mask) > room.size()) return std::nullopt;
    for (; mask != 0; mask &= mask - 1) {
      WordEdit& change = room[found++];
      change.position = static_cast<std::uint32_t>(first + std::countr_zero(mask));
      std::memcpy(&change.value, after + change.position * kWord, kWord);
    }
  }
  return found;
}

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorcas::kernels {

HWY_EXPORT(find_word_edits);

std::optional<std::size_t> find_word_edits(const std::byte* before, const std::byte* after,
                                           std::size_t count, std::span<WordEdit> room) {
  return HWY_DYNAMIC_DISPATCH(find_word_edits)(before, after, count, room);
}

void apply_word_edits(std::span<const WordEdit> changes, std::byte* bytes) {
  constexpr std::size_t kAhead = 32;  // Nearly every change is in a line that no cache has.
  const auto place = [&](std::size_t i) {
    return bytes + std::size_t{changes[i].position} * sizeof(WordEdit::value);
  };
  for (std::size_t i = 0; i < changes.size(); ++i) {
    if (i + kAhead < changes.size()) __builtin_prefetch(place(i + kAhead), 1);
    std::memcpy(place(i), &changes[i].value, sizeof(WordEdit::value));
  }
}

}  // namespace tensorcas::kernels
#endif
