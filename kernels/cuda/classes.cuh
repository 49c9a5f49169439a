#pragma once

// What the encoder and the decoder of changes share: which elements a thread takes, and their
// classes.

#include "kernels/codec_spec.h"
#include "kernels/cuda/block.cuh"

namespace tensorcas::kernels {

/// How many elements a thread takes in a pass over the fields.
template <class Element>
inline constexpr int kFieldsInARun = sizeof(Element) == 8 ? 8 : 16;

/// The same layout, with a width that the compiler knows.
template <class Element>
__device__ __forceinline__ ElementLayout layout_of(ElementLayout layout) {
  return {sizeof(Element), layout.exponent_bits};
}

/// ElementLayout::exponent_of, without 64-bit arithmetic on narrower elements.
template <class Value>
__device__ __forceinline__ std::uint32_t exponent_of(ElementLayout layout, Value element) {
  return static_cast<std::uint32_t>(element >> layout.mantissa_bits()) &
         ((1U << layout.exponent_bits) - 1);
}

/// The classes of 32 elements of a base.
class Classes {
 public:
  __device__ __forceinline__ Classes(const std::uint8_t* base, ElementLayout layout,
                                     std::uint32_t pivot, std::uint32_t classes,
                                     std::uint32_t first, std::uint32_t count)
      : present_(present(first, count)) {
    if (present_ == 0) return;
    with_element(layout.width, [&](auto element) {
      using Element = decltype(element);
#pragma unroll 2
      for (std::uint32_t at = 0; at < 32; at += 8) {
        Run<Element, 8> run;
        run.load(base, first + at);
        std::uint32_t spread = 0;  // Byte j has bit j of each class.
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const std::uint32_t exponent = exponent_of(layout_of<Element>(layout), run.get(i));
          spread |= (class_of(classes, pivot, exponent) * 0x4081 & 0x010101) << i;
        }
#pragma unroll
        for (int j = 0; j < 3; ++j) bits_[j] |= (spread >> (8 * j) & 0xFF) << at;
      }
    });
  }

  /// A bit for each element of one class.
  __device__ __forceinline__ std::uint32_t members(std::uint32_t each) const {
    std::uint32_t mask = present_;
#pragma unroll
    for (int j = 0; j < 3; ++j) mask &= (each >> j & 1) != 0 ? bits_[j] : ~bits_[j];
    return mask;
  }

  /// Counts the members of each class in a tile. It is a barrier.
  __device__ __forceinline__ void count(Scan (&scans)[kMostClasses]) const {
    static_assert(kMostClasses % 2 == 0 && kMostClasses <= 8);
#pragma unroll
    for (std::uint32_t each = 0; each < kMostClasses; each += 2) {
      const Scan pair = prefix_sum(__popc(members(each)) | __popc(members(each + 1)) << 16);
      scans[each] = {pair.before & 0xFFFF, pair.total & 0xFFFF};
      scans[each + 1] = {pair.before >> 16, pair.total >> 16};
    }
  }

 private:
  std::uint32_t present_;
  std::uint32_t bits_[3] = {};
};

}  // namespace tensorcas::kernels
