#pragma once

// Every kernel is loaded and launched through these helpers, which turn failures into exceptions.

#include <cuda_runtime.h>

#include <cstddef>
#include <string>

#include "kernels/cuda/kernels.h"
#include "tensorcas/error.h"

namespace tensorcas::kernels {

template <class... Parameters>
cudaError_t load(void (*kernel)(Parameters...)) {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, kernel);
}

/// Launches one block for each item. Plain C++, unlike <<<>>>, so the tests can emulate it.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), std::size_t blocks, unsigned threads,
            cudaStream_t stream, Arguments... arguments) {
  constexpr std::size_t kMaxBlocks = 0x7FFFFFFF;
  if (blocks == 0) return;
  if (blocks > kMaxBlocks) {
    throw LimitError("cannot process " + std::to_string(blocks) +
                     " chunks in one launch; pass fewer buffers at a time");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace tensorcas::kernels
