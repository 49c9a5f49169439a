// Gather and scatter: one block moves one piece.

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

__global__ void __launch_bounds__(kThreads) copy_pieces_kernel(const Piece* pieces) {
  const Piece piece = pieces[blockIdx.x];
  copy_bytes(piece.to, piece.from, piece.size);
  if (threadIdx.x < piece.padding) piece.to[piece.size + threadIdx.x] = {};
}

}  // namespace

void copy_pieces(const Piece* pieces, std::size_t count, cudaStream_t stream) {
  launch(copy_pieces_kernel, count, kThreads, stream, pieces);
}

cudaError_t load_copy_kernel() { return load(copy_pieces_kernel); }

}  // namespace tensorcas::kernels
