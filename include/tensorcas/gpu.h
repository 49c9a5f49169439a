#pragma once

// How the library reaches a GPU. Where its kernels work, it hashes tensors there and moves only new
// chunks. On any other GPU it copies every chunk to the host, a batch at a time, and hashes it
// there. Both ways store the same bytes.

#include <string>

#include "tensorcas/buffer.h"

namespace tensorcas {

struct CudaBuild {
  /// As CUDA counts: 13020 is 13.2. The runtime's is 0 in a build without CUDA, and the driver's
  /// also if there is none.
  int runtime_version = 0;
  int driver_version = 0;
  /// The GPUs that it has code for, as CMAKE_CUDA_ARCHITECTURES names them.
  std::string architectures{};
};

CudaBuild cuda_build();

/// Empty if the kernels work on this GPU. Otherwise the cause, and what would cure it. The first
/// use of a GPU in a process tests them against known answers, on the stream.
std::string why_no_kernels(Device device, Stream stream = {}, const Hooks& hooks = {});

/// Waits for a stream, without breaking a graph that another thread is capturing. It refuses a
/// stream that is capturing, and returns false if the library's CUDA runtime cannot reach the GPU.
bool try_wait_for_stream(Device device, Stream stream);

}  // namespace tensorcas
