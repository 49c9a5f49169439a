#include "store/device/cuda/side_stream.h"

#include <algorithm>
#include <utility>

#include "store/device/cuda/on_device.h"
#include "store/device/gpu.h"

namespace tensorcas {
namespace {

struct Side {
  cudaStream_t stream = nullptr;
  /// What the allocator has probably cached for the stream, and CUDA does not count as free.
  std::uint64_t cached = 0;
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

SideRoom::SideRoom(Device device, bool allocator_caches, bool takes_half)
    : device_(device),
      takes_half_(takes_half),
      cached_(allocator_caches ? locked_for<Side>(device).second.cached : 0) {
  measure();
}

void SideRoom::measure() {
  const std::size_t before = free_;
  kernels::check(cudaMemGetInfo(&free_, &total_), "asking for the free memory");
  // If what should have come from the cache has cost free memory, the cache has been emptied.
  if (std::exchange(counted_on_cache_, false) && free_ < before) {
    locked_for<Side>(device_).second.cached = cached_ = taken_;
  }
}

bool SideRoom::take(std::uint64_t bytes) {
  const auto may_grow = [&] {
    return free_ >= bytes + std::max<std::uint64_t>(total_ / 16, takes_half_ ? taken_ + bytes : 0);
  };
  if (counted_on_cache_ || may_be_cached() || !may_grow()) measure();
  if (taken_ + bytes <= cached_) {
    counted_on_cache_ = true;
  } else if (may_grow()) {
    free_ -= bytes;
  } else {
    return false;
  }
  taken_ += bytes;
  const auto [lock, side] = locked_for<Side>(device_);
  side.cached = std::max(side.cached, taken_);
  return true;
}

}  // namespace tensorcas
