// The lists of chunks that the other kernels work through, built with Thrust.

#include <thrust/copy.h>
#include <thrust/tabulate.h>
#include <thrust/transform_scan.h>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/thrust_on_stream.cuh"

namespace tensorcas::kernels {
namespace {

struct Sum {
  __host__ __device__ std::uint64_t operator()(std::uint64_t a, std::uint64_t b) const {
    return a + b;
  }
};

struct ChunksIn {
  __host__ __device__ std::uint64_t operator()(const Extent& buffer) const {
    return chunk_count(buffer.size);
  }
};

struct StagedSize {
  __host__ __device__ std::uint64_t operator()(const Extent& chunk) const {
    return staged_size(chunk.size);
  }
};

struct IsSet {
  __host__ __device__ bool operator()(std::uint8_t flag) const { return flag != 0; }
};

struct NthChunk {
  const Extent* buffers;
  const std::uint64_t* first_chunks;
  std::size_t count;

  __host__ __device__ Extent operator()(std::uint64_t chunk) const {
    // The last buffer that starts at or before the chunk, which skips the empty ones.
    std::size_t owner = 0;
    for (std::size_t end = count; end - owner > 1;) {
      const std::size_t middle = owner + (end - owner) / 2;
      (first_chunks[middle] <= chunk ? owner : end) = middle;
    }
    const std::uint64_t offset = (chunk - first_chunks[owner]) * kChunkSize;
    const std::uint64_t rest = buffers[owner].size - offset;
    return {buffers[owner].data + offset, rest < kChunkSize ? rest : kChunkSize};
  }
};

}  // namespace

void split_into_chunks(const Extent* buffers, std::size_t count, std::size_t total_chunks,
                       Extent* chunks, const Scratch& scratch, cudaStream_t stream) {
  if (total_chunks == 0) return;
  auto* first_chunks = static_cast<std::uint64_t*>(scratch(count * sizeof(std::uint64_t)));
  thrust_on_stream(stream, scratch, [=](const auto& policy) {
    thrust::transform_exclusive_scan(policy, buffers, buffers + count, first_chunks, ChunksIn{},
                                     std::uint64_t{0}, Sum{});
    thrust::tabulate(policy, chunks, chunks + total_chunks, NthChunk{buffers, first_chunks, count});
  });
}

void select_chunks(const Extent* chunks, const std::uint8_t* flags, std::size_t count,
                   std::size_t selected_count, Extent* selected, std::uint64_t* offsets,
                   const Scratch& scratch, cudaStream_t stream) {
  if (selected_count == 0) return;
  thrust_on_stream(stream, scratch, [=](const auto& policy) {
    thrust::copy_if(policy, chunks, chunks + count, flags, selected, IsSet{});
    thrust::transform_exclusive_scan(policy, selected, selected + selected_count, offsets,
                                     StagedSize{}, std::uint64_t{0}, Sum{});
  });
}

}  // namespace tensorcas::kernels
