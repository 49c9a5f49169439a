#include "store/device/cuda/side_stream.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "kernels/cuda/kernels.h"
#include "store/device/gpu.h"
#include "support/fork.h"

namespace tensorcas {
namespace {

struct Side {
  cudaStream_t stream = nullptr;
  /// What the allocator has probably cached for the stream, and CUDA does not count as free.
  std::uint64_t most_taken = 0;
};

template <class Use>
auto with_side(Device device, const Use& use) {
  struct Sides {
    std::mutex mutex;
    std::map<Device, Side> by_device;
  };
  static auto& all = *new PerProcess<Sides>;
  const std::lock_guard lock(all.get().mutex);
  return use(all.get().by_device[device]);
}

}  // namespace

Stream side_stream(Device device) {
  return with_side(device, [&](Side& side) {
    if (side.stream == nullptr) {
      cudaStream_t created = nullptr;
      const cudaError_t status = cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking);
      cudaGetLastError();
      if (status == cudaErrorMemoryAllocation) throw NoScratchMemory(device);
      kernels::check(status, "creating a stream");
      side.stream = created;
    }
    return Stream{side.stream};
  });
}

SideRoom::SideRoom(Device device) : device_(device) {
  std::size_t free = 0;
  std::size_t total = 0;
  kernels::check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  const std::uint64_t cached = with_side(device, [](Side& side) { return side.most_taken; });
  const std::uint64_t available = free + cached;
  limit_ = available - std::min<std::uint64_t>(available, total / 16);
}

bool SideRoom::take(std::uint64_t bytes) {
  if (taken_ + bytes > limit_) return false;
  taken_ += bytes;
  with_side(device_, [&](Side& side) { side.most_taken = std::max(side.most_taken, taken_); });
  return true;
}

}  // namespace tensorcas
