#include "store/device/cuda/side_stream.h"

#include <algorithm>

#include "store/device/cuda/on_device.h"
#include "store/device/gpu.h"

namespace tensorcas {
namespace {

struct Side {
  cudaStream_t stream = nullptr;
  /// What the allocator has probably cached for the stream, and CUDA does not count as free.
  std::uint64_t most_taken = 0;
};

}  // namespace

Stream side_stream(Device device) {
  const auto [lock, side] = locked_for<Side>(device);
  if (side.stream == nullptr) {
    cudaStream_t created = nullptr;
    const cudaError_t status = cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking);
    cudaGetLastError();
    if (status == cudaErrorMemoryAllocation) throw NoScratchMemory(device);
    kernels::check(status, "creating a stream");
    side.stream = created;
  }
  return {side.stream};
}

SideRoom::SideRoom(Device device, bool allocator_caches) : device_(device) {
  std::size_t free = 0;
  std::size_t total = 0;
  kernels::check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  const std::uint64_t cached = allocator_caches ? locked_for<Side>(device).second.most_taken : 0;
  const std::uint64_t available = free + cached;
  limit_ = available - std::min<std::uint64_t>(available, total / 16);
}

bool SideRoom::take(std::uint64_t bytes) {
  if (taken_ + bytes > limit_) return false;
  taken_ += bytes;
  const auto [lock, side] = locked_for<Side>(device_);
  side.most_taken = std::max(side.most_taken, taken_);
  return true;
}

}  // namespace tensorcas
