// One block hashes one chunk: each thread takes a 1 KiB leaf, then the block merges the tree.

#include "kernels/blake3_spec.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace tensorcas::kernels {
namespace {

#include "kernels/blake3_compress.inc"

constexpr unsigned kThreads = kChunkSize / kLeafSize;

template <int Words>
__device__ __forceinline__ void load_quads(const std::byte* aligned,
                                           std::uint32_t (&words)[Words]) {
  for (int i = 0; i < Words; i += 4) {
    const uint4 quad = __ldg(reinterpret_cast<const uint4*>(aligned) + i / 4);
    words[i] = quad.x;
    words[i + 1] = quad.y;
    words[i + 2] = quad.z;
    words[i + 3] = quad.w;
  }
}

/// Reads the `length` bytes at `offset`, padded with zeros, touching nothing outside the chunk.
__device__ __forceinline__ void load_block(const Extent& chunk, std::uint32_t offset,
                                           std::uint32_t length, std::uint32_t (&block)[16]) {
  const std::byte* data = chunk.data + offset;
  const auto skew = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(data) % 16);

  // Threads are 1 KiB apart, so every load costs a pass through L1 for each: make them all wide.
  if (length == kBlockSize && skew == 0) {
    load_quads(data, block);
  } else if (offset >= skew && offset - skew + kBlockSize + 16 <= chunk.size) {
    std::uint32_t words[20];
    load_quads(data - skew, words);
    // Shifted in steps, with constant indices, so that the words stay in registers.
    if ((skew & 8) != 0) {
      for (int i = 0; i < 18; ++i) words[i] = words[i + 2];
    }
    if ((skew & 4) != 0) {
      for (int i = 0; i < 17; ++i) words[i] = words[i + 1];
    }
    for (int i = 0; i < 16; ++i) block[i] = __funnelshift_r(words[i], words[i + 1], 8 * (skew % 4));
  } else {
    const auto* bytes = reinterpret_cast<const unsigned char*>(data);
#pragma unroll
    for (std::uint32_t i = 0; i < kBlockSize; ++i) {
      const std::uint32_t byte = i < length ? __ldg(bytes + i) : 0;
      block[i / 4] = i % 4 == 0 ? byte : block[i / 4] | byte << (8 * (i % 4));
    }
  }
}

__device__ __forceinline__ void hash_leaf(const Extent& chunk, std::uint32_t leaf,
                                          std::uint32_t root, std::uint32_t (&cv)[8]) {
  const auto size = static_cast<std::uint32_t>(chunk.size);
  std::uint32_t offset = leaf * kLeafSize;
  const std::uint32_t end = size - offset < kLeafSize ? size : offset + kLeafSize;
  std::uint32_t flags = kLeafStart;
  for (int i = 0; i < 8; ++i) cv[i] = initial_word(i);
  do {
    const std::uint32_t length = end - offset < kBlockSize ? end - offset : kBlockSize;
    std::uint32_t block[16];
    load_block(chunk, offset, length, block);
    offset += length;
    if (offset == end) flags |= kLeafEnd | root;
    compress<ScalarOps>(cv, block, leaf, 0U, length, flags);
    flags = 0;
  } while (offset < end);
}

__global__ void __launch_bounds__(kThreads)
    hash_chunks_kernel(const Extent* chunks, std::uint32_t* addresses) {
  // [word][parity][pair], so that a warp reads left and right children without bank conflicts.
  __shared__ std::uint32_t level[8][2][kThreads / 2];

  const Extent chunk = chunks[blockIdx.x];
  const unsigned thread = threadIdx.x;
  auto count = static_cast<std::uint32_t>((chunk.size + kLeafSize - 1) / kLeafSize);
  if (count == 0) count = 1;

  std::uint32_t cv[8] = {};
  if (thread < count) hash_leaf(chunk, thread, count == 1 ? kRoot : 0, cv);

  // Pairing neighbours level by level, with an odd one carried up, builds BLAKE3's left-full tree.
  for (; count > 1; count = (count + 1) / 2) {
    if (thread < count) {
      for (int i = 0; i < 8; ++i) level[i][thread % 2][thread / 2] = cv[i];
    }
    __syncthreads();
    if (2 * thread + 1 < count) {
      std::uint32_t block[16];
      for (int i = 0; i < 8; ++i) {
        block[i] = level[i][0][thread];
        block[i + 8] = level[i][1][thread];
        cv[i] = initial_word(i);
      }
      compress<ScalarOps>(cv, block, 0U, 0U, kBlockSize, count == 2 ? kParent | kRoot : kParent);
    } else if (2 * thread < count) {
      for (int i = 0; i < 8; ++i) cv[i] = level[i][0][thread];
    }
    __syncthreads();
  }

  if (thread == 0) {
    for (int i = 0; i < 8; ++i) addresses[std::size_t{blockIdx.x} * 8 + i] = cv[i];
  }
}

}  // namespace

void hash_chunks(const Extent* chunks, std::size_t count, Address* addresses, cudaStream_t stream) {
  launch(hash_chunks_kernel, count, kThreads, stream, chunks,
         reinterpret_cast<std::uint32_t*>(addresses));
}

cudaError_t load_hash_kernel() { return load(hash_chunks_kernel); }

}  // namespace tensorcas::kernels
