#pragma once

#include <thrust/system/cuda/error.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>

#include "kernels/cuda/kernels.h"

namespace tensorcas::kernels {

/// Keeps Thrust away from cudaMalloc and cudaFree, which would wait for the whole device.
struct ScratchAllocator {
  using value_type = char;

  char* allocate(std::ptrdiff_t bytes) const {
    return static_cast<char*>((*scratch)(static_cast<std::size_t>(bytes)));
  }
  void deallocate(char* /*memory*/, std::size_t /*bytes*/) const noexcept {}

  const Scratch* scratch;
};

/// Calls algorithm(policy) with a policy that enqueues on the stream. The algorithm must capture
/// by value: the tests replace this header with one that runs it later.
template <class Algorithm>
void thrust_on_stream(cudaStream_t stream, const Scratch& scratch, Algorithm algorithm) {
  ScratchAllocator allocator{&scratch};
  try {
    algorithm(thrust::cuda::par_nosync(allocator).on(stream));
  } catch (const thrust::system_error& error) {
    check(static_cast<cudaError_t>(error.code().value()), "listing chunks");
    throw;
  }
}

}  // namespace tensorcas::kernels
