#pragma once

// What the threads of one block do together, for the kernels of the codecs. Each of those gives a
// chunk to a block, whose threads all take the same path through it.
//
// Most passes go over their items in tiles. Each thread takes a few neighbours, and a prefix sum
// tells it where their results belong.
//
// What one pass writes to scratch memory the next one reads. So no pointer to that may be both
// const and __restrict__, which allows loads through a cache that does not see writes. Loops bunch
// their loads by hand instead.

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

// For the larger passes, each of which then gets the registers to itself. libstdc++ uses the name
// __noinline__, so the stand-in for CUDA cannot define it.
#define TENSORCAS_PASS __device__ __attribute__((noinline))

namespace tensorcas::kernels {

inline constexpr std::uint32_t kBlockThreads = 256;

struct Scan {
  std::uint32_t before;  ///< Of the threads with lower numbers.
  std::uint32_t total;
};

/// Every thread must call it, and it is a barrier. `combine` is associative, with 0 as its
/// identity. `before` is right for lane 0 of each warp, and `own` becomes the inclusive result in
/// the warp.
template <class Combine>
__device__ __forceinline__ Scan scan_warps(std::uint32_t& own, const Combine& combine) {
  constexpr std::uint32_t kWarps = kBlockThreads / 32;
  __shared__ std::uint32_t totals[kWarps];
#pragma unroll
  for (std::uint32_t distance = 1; distance < 32; distance *= 2) {
    const std::uint32_t lower = __shfl_up_sync(~0U, own, distance);
    if (threadIdx.x % 32 >= distance) own = combine(own, lower);
  }
  if (threadIdx.x % 32 == 31) totals[threadIdx.x / 32] = own;
  __syncthreads();
  Scan scan{0, 0};
#pragma unroll
  for (std::uint32_t warp = 0; warp < kWarps; ++warp) {
    if (warp == threadIdx.x / 32) scan.before = scan.total;
    scan.total = combine(scan.total, totals[warp]);
  }
  __syncthreads();
  return scan;
}

/// Every thread must call it, and it is a barrier.
__device__ __forceinline__ Scan prefix_sum(std::uint32_t value) {
  std::uint32_t in_warp = value;
  const Scan warps = scan_warps(in_warp, [](std::uint32_t a, std::uint32_t b) { return a + b; });
  return {warps.before + in_warp - value, warps.total};
}

/// The highest value among the threads with lower numbers, or 0. It is a barrier too.
__device__ __forceinline__ std::uint32_t prefix_maximum(std::uint32_t value) {
  const auto higher = [](std::uint32_t a, std::uint32_t b) { return a > b ? a : b; };
  const Scan warps = scan_warps(value, higher);
  const std::uint32_t lower = __shfl_up_sync(~0U, value, 1);
  return higher(warps.before, threadIdx.x % 32 > 0 ? lower : 0);
}

/// This thread's part of some words, for a pass in which each takes one run of them.
struct Share {
  __device__ explicit Share(std::uint32_t words) {
    const std::uint32_t each = (words + kBlockThreads - 1) / kBlockThreads;
    begin = threadIdx.x * each;
    end = begin + each < words ? begin + each : words;
  }

  std::uint32_t begin;
  std::uint32_t end;
};

__device__ __forceinline__ std::uint32_t words_for_bits(std::uint32_t bits) {
  return (bits + 31) / 32;
}

/// A bit for each of the 32 items from `first` on that is among `count`.
__device__ __forceinline__ std::uint32_t present(std::uint32_t first, std::uint32_t count) {
  if (first >= count) return 0;
  return count - first >= 32 ? ~0U : (1U << (count - first)) - 1;
}

__device__ __forceinline__ std::uint32_t lowest_one(std::uint32_t word) {
  return __ffs(static_cast<int>(word)) - 1;
}

/// The 32 bits from any bit of an array at any alignment. It touches up to 7 bytes beyond the
/// first.
__device__ __forceinline__ std::uint32_t load_bits(const std::uint8_t* array, std::uint32_t bit) {
  const auto skew = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(array) % 4);
  bit += 8 * skew;
  const std::uint32_t* words = reinterpret_cast<const std::uint32_t*>(array - skew) + bit / 32;
  return __funnelshift_rc(words[0], words[1], bit % 32);
}

/// A few neighbouring elements, in registers. Its indices must be constants after unrolling. Its
/// memory is aligned to its size, or to 16 bytes.
template <class Element, int Count>
struct Run {
  static constexpr int kWords = Count * sizeof(Element) / 4;
  static constexpr int kBits = 8 * sizeof(Element);
  /// What an element is computed in.
  using Value = std::conditional_t<kBits == 64, std::uint64_t, std::uint32_t>;
  static constexpr Value kOnes = static_cast<Element>(~Element{0});

  /// `first` counts elements.
  __device__ __forceinline__ void load(const std::uint8_t* array, std::uint32_t first) {
    const std::uint8_t* memory = array + first * sizeof(Element);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kWords < 4) {
        words[i] = reinterpret_cast<const std::uint32_t*>(memory)[i];
      } else if (i % 4 == 0) {
        const uint4 quad = reinterpret_cast<const uint4*>(memory)[i / 4];
        words[i] = quad.x;
        words[i + 1] = quad.y;
        words[i + 2] = quad.z;
        words[i + 3] = quad.w;
      }
    }
  }

  __device__ __forceinline__ void store(std::uint8_t* array, std::uint32_t first) const {
    std::uint8_t* memory = array + first * sizeof(Element);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kWords < 4) {
        reinterpret_cast<std::uint32_t*>(memory)[i] = words[i];
      } else if (i % 4 == 0) {
        reinterpret_cast<uint4*>(memory)[i / 4] = {words[i], words[i + 1], words[i + 2],
                                                   words[i + 3]};
      }
    }
  }

  __device__ __forceinline__ Value get(int i) const {
    if constexpr (kBits == 64) {
      return Value{words[2 * i + 1]} << 32 | words[2 * i];
    } else {
      return words[i * kBits / 32] >> (i * kBits % 32) & kOnes;
    }
  }

  /// Only the element's own bits of the value count.
  __device__ __forceinline__ void set(int i, Value value) {
    if constexpr (kBits == 64) {
      words[2 * i] = static_cast<std::uint32_t>(value);
      words[2 * i + 1] = static_cast<std::uint32_t>(value >> 32);
    } else {
      const int shift = i * kBits % 32;
      std::uint32_t& word = words[i * kBits / 32];
      word = (word & ~(kOnes << shift)) | (value & kOnes) << shift;
    }
  }

  std::uint32_t words[kWords] = {};
};

/// Calls `body` with a value of the unsigned type of this width, which is 1, 2, 4 or 8.
template <class Body>
__device__ __forceinline__ auto with_element(std::uint32_t width, const Body& body) {
  if (width == 1) return body(std::uint8_t{});
  if (width == 2) return body(std::uint16_t{});
  if (width == 4) return body(std::uint32_t{});
  return body(std::uint64_t{});
}

}  // namespace tensorcas::kernels
