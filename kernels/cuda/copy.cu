// Gather and scatter: one block moves one chunk.

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace tensorcas::kernels {
namespace {

constexpr unsigned kThreads = 256;

/// `from` and `to` are equally far from a multiple of sizeof(Word).
template <class Word>
__device__ __forceinline__ void copy_words(std::byte* __restrict__ to,
                                           const std::byte* __restrict__ from, std::uint32_t size) {
  constexpr std::uint32_t kWidth = sizeof(Word);
  auto head = static_cast<std::uint32_t>((0 - reinterpret_cast<std::uintptr_t>(to)) % kWidth);
  if (head > size) head = size;
  const std::uint32_t words = (size - head) / kWidth;
  const std::uint32_t tail = head + words * kWidth;

  if (threadIdx.x < head) to[threadIdx.x] = from[threadIdx.x];
#pragma unroll 4
  for (std::uint32_t i = threadIdx.x; i < words; i += kThreads) {
    reinterpret_cast<Word*>(to + head)[i] = reinterpret_cast<const Word*>(from + head)[i];
  }
  if (tail + threadIdx.x < size) to[tail + threadIdx.x] = from[tail + threadIdx.x];
}

__device__ __forceinline__ void copy_bytes(std::byte* to, const std::byte* from,
                                           std::uint32_t size) {
  const auto skew = reinterpret_cast<std::uintptr_t>(to) ^ reinterpret_cast<std::uintptr_t>(from);
  if (skew % 16 == 0) {
    copy_words<uint4>(to, from, size);
  } else if (skew % 4 == 0) {
    copy_words<std::uint32_t>(to, from, size);
  } else if (skew % 2 == 0) {
    copy_words<std::uint16_t>(to, from, size);
  } else {
    copy_words<std::uint8_t>(to, from, size);
  }
}

__global__ void __launch_bounds__(kThreads)
    gather_kernel(const Extent* chunks, const std::uint64_t* offsets, std::byte* staging,
                  Extent* staged) {
  const Extent chunk = chunks[blockIdx.x];
  std::byte* copy = staging + (offsets[blockIdx.x] - offsets[0]);
  copy_bytes(copy, chunk.data, static_cast<std::uint32_t>(chunk.size));
  // The padding crosses the bus too, and should not be whatever the memory held before.
  if (chunk.size + threadIdx.x < staged_size(chunk.size)) copy[chunk.size + threadIdx.x] = {};
  if (threadIdx.x == 0) staged[blockIdx.x] = {copy, chunk.size};
}

__global__ void __launch_bounds__(kThreads)
    scatter_kernel(const std::byte* staging, const Piece* pieces) {
  const Piece piece = pieces[blockIdx.x];
  copy_bytes(piece.destination, staging + piece.offset, piece.size);
}

}  // namespace

void gather(const Extent* chunks, const std::uint64_t* offsets, std::size_t count,
            std::byte* staging, Extent* staged, cudaStream_t stream) {
  launch(gather_kernel, count, kThreads, stream, chunks, offsets, staging, staged);
}

void scatter(const std::byte* staging, const Piece* pieces, std::size_t count,
             cudaStream_t stream) {
  launch(scatter_kernel, count, kThreads, stream, staging, pieces);
}

}  // namespace tensorcas::kernels
