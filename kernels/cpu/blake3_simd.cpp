#include "kernels/cpu/blake3_simd.h"

#include <algorithm>

#include "kernels/blake3_spec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/blake3_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<std::uint32_t>;
using Vector = hn::Vec<Tag>;
constexpr std::size_t kLanes = hn::MaxLanes(Tag());

struct VectorOps {
  static HWY_INLINE Vector splat(std::uint32_t value) { return hn::Set(Tag(), value); }
  static HWY_INLINE Vector add(Vector a, Vector b) { return hn::Add(a, b); }
  static HWY_INLINE Vector exclusive_or(Vector a, Vector b) { return hn::Xor(a, b); }

  template <int Bits>
  static HWY_INLINE Vector rotate_right(Vector a) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
    // With no rotate instruction, one byte shuffle beats two shifts and an or.
    if constexpr (Bits % 8 == 0) {
      constexpr std::uint32_t kFirst = 0x03020100U >> Bits | 0x03020100U << (32 - Bits);
      alignas(16) static constexpr std::uint32_t kOrder[4] = {
          kFirst, kFirst + 0x04040404, kFirst + 0x08080808, kFirst + 0x0C0C0C0C};
      return hn::TableLookupBytes(a, hn::LoadDup128(Tag(), kOrder));
    }
#endif
    return hn::RotateRight<Bits>(a);
  }
};

#include "kernels/blake3_compress.inc"

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void load_message(const std::byte* const* inputs, std::size_t offset,
                             Vector (&message)[16]) {
  for (std::size_t i = 0; i < 16; ++i) hwy::CopyBytes<4>(inputs[0] + offset + 4 * i, &message[i]);
}

#else

/// 16 bytes from every fourth input, side by side.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const std::byte* const* inputs, std::size_t offset) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(inputs[0] + offset);
    return hn::BitCast(d, hn::LoadU(hn::Repartition<std::uint8_t, D>(), bytes));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, inputs + hn::MaxLanes(half), offset),
                       load_quads(half, inputs, offset));
  }
}

/// Puts word i of each input's block in message[i]. The loads move words between 128-bit blocks,
/// so the shuffles need only transpose 4 x 4 words within them, which every target does cheaply.
HWY_INLINE void load_message(const std::byte* const* inputs, std::size_t offset,
                             Vector (&message)[16]) {
  const Tag d;
  const hn::Repartition<std::uint64_t, Tag> wide;
  for (std::size_t word = 0; word < 16; word += 4) {
    Vector rows[4];
    for (std::size_t i = 0; i < 4; ++i) rows[i] = load_quads(d, inputs + i, offset + 4 * word);
    const auto low01 = hn::BitCast(wide, hn::InterleaveLower(d, rows[0], rows[1]));
    const auto low23 = hn::BitCast(wide, hn::InterleaveLower(d, rows[2], rows[3]));
    const auto high01 = hn::BitCast(wide, hn::InterleaveUpper(d, rows[0], rows[1]));
    const auto high23 = hn::BitCast(wide, hn::InterleaveUpper(d, rows[2], rows[3]));
    message[word + 0] = hn::BitCast(d, hn::InterleaveLower(wide, low01, low23));
    message[word + 1] = hn::BitCast(d, hn::InterleaveUpper(wide, low01, low23));
    message[word + 2] = hn::BitCast(d, hn::InterleaveLower(wide, high01, high23));
    message[word + 3] = hn::BitCast(d, hn::InterleaveUpper(wide, high01, high23));
  }
}

#endif

/// Hashes up to kLanes consecutive leaves or parents. Spare lanes repeat the last input.
template <bool Leaves>
HWY_INLINE void hash_lanes(const std::byte* input, std::size_t count, std::uint64_t first_leaf,
                           const Blake3Mode& mode, ChainingValue* out) {
  constexpr std::size_t kInputSize = Leaves ? kLeafSize : kBlockSize;
  const Tag d;
  const std::byte* inputs[kLanes];
  for (std::size_t i = 0; i < kLanes; ++i) inputs[i] = input + std::min(i, count - 1) * kInputSize;

  // Groups start at multiples of kLanes, so the low counter never wraps within one.
  const Vector low = Leaves ? hn::Iota(d, static_cast<std::uint32_t>(first_leaf)) : hn::Zero(d);
  const Vector high = hn::Set(d, static_cast<std::uint32_t>(first_leaf >> 32));
  Vector cv[8];
  for (std::size_t i = 0; i < 8; ++i) cv[i] = hn::Set(d, mode.key[i]);

  for (std::size_t offset = 0; offset < kInputSize; offset += kBlockSize) {
    std::uint32_t flags = kParent;
    if constexpr (Leaves) {
      flags = (offset == 0 ? kLeafStart : 0) | (offset + kBlockSize == kLeafSize ? kLeafEnd : 0);
      // The hardware prefetcher cannot follow lanes 1 KiB apart: fetch the next group in order.
      const auto ahead = reinterpret_cast<std::uintptr_t>(input) + (kLeafSize + offset) * kLanes;
      for (std::size_t i = 0; i < kLanes; ++i) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + i * kBlockSize));
      }
    }
    Vector message[16];
    load_message(inputs, offset, message);
    compress<VectorOps>(cv, message, low, high, kBlockSize, flags | mode.flags);
  }

  HWY_ALIGN std::uint32_t words[8][kLanes];
  for (std::size_t i = 0; i < 8; ++i) hn::Store(cv[i], d, words[i]);
  for (std::size_t lane = 0; lane < count; ++lane) {
    for (std::size_t i = 0; i < 8; ++i) out[lane][i] = words[i][lane];
  }
}

void hash_leaves(const std::byte* input, std::size_t count, std::uint64_t first_leaf,
                 const Blake3Mode& mode, ChainingValue* out) {
  for (std::size_t i = 0; i < count; i += kLanes) {
    hash_lanes<true>(input + i * kLeafSize, std::min(kLanes, count - i), first_leaf + i, mode,
                     out + i);
  }
}

void hash_parents(const ChainingValue* children, std::size_t count, const Blake3Mode& mode,
                  ChainingValue* out) {
  for (std::size_t i = 0; i < count; i += kLanes) {
    hash_lanes<false>(reinterpret_cast<const std::byte*>(children + 2 * i),
                      std::min(kLanes, count - i), 0, mode, out + i);
  }
}

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorcas::kernels {

HWY_EXPORT(hash_leaves);
HWY_EXPORT(hash_parents);

void hash_leaves(const std::byte* input, std::size_t count, std::uint64_t first_leaf,
                 const Blake3Mode& mode, ChainingValue* out) {
  HWY_DYNAMIC_DISPATCH(hash_leaves)(input, count, first_leaf, mode, out);
}

void hash_parents(const ChainingValue* children, std::size_t count, const Blake3Mode& mode,
                  ChainingValue* out) {
  HWY_DYNAMIC_DISPATCH(hash_parents)(children, count, mode, out);
}

}  // namespace tensorcas::kernels
#endif
