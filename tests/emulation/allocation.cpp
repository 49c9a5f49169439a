// The calls that allocate device memory: plainly, in stream order, and by mapping pages into a
// reserved range, which is how PyTorch's expandable segments grow.

#include <algorithm>

#include "tests/emulation/state.h"

namespace emulation {
namespace {

std::size_t free_bytes() {
  return kDeviceBytes - std::min(kDeviceBytes, state().memory.live_bytes());
}

cudaError_t allocate(void** memory, std::size_t bytes) {
  if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
  State& all = state();
  *memory = bytes <= free_bytes() ? all.memory.allocate(bytes, current_device()) : nullptr;
  if (all.memory.live_bytes() > all.baseline_bytes + all.counters.peak_device_bytes) {
    all.counters.peak_device_bytes = all.memory.live_bytes() - all.baseline_bytes;
  }
  return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names.
extern "C" {

/// The devices draw on one supply.
cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call([&] {
    *free = free_bytes();
    *total = kDeviceBytes;
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return call([&] { return allocate(memory, bytes); });
}

cudaError_t cudaFree(void* memory) {
  return reliable_call([&] {
    if (memory == nullptr) return cudaSuccess;
    if (const cudaError_t status = wait_for_device(); status != cudaSuccess) return status;
    return state().memory.free(memory) ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream) {
  return call([&] {
    if (!state().memory_pools) return cudaErrorNotSupported;
    if (resolve(stream).device != current_device()) return cudaErrorInvalidResourceHandle;
    return allocate(memory, bytes);
  });
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return reliable_call([&] {
    if (!state().memory_pools) return cudaErrorNotSupported;
    if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
    const std::size_t bytes = state().memory.size_of(memory);
    state().bytes_to_be_freed += bytes;
    const auto release = [memory, bytes] {
      state().bytes_to_be_freed -= bytes;
      if (!state().memory.free(memory)) fault("freeing what was not allocated");
    };
    if (!resolve(stream).pending.empty()) return push(stream, release);
    release();
    return cudaSuccess;
  });
}

// A memory pool keeps nothing, so it has nothing to set, report or trim.

cudaError_t cudaDeviceGetDefaultMemPool(void** pool, int device) {
  *pool = &state().gpus.at(device);
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(void* /*pool*/, int /*attribute*/, void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(void* /*pool*/, std::size_t /*bytes*/) { return cudaSuccess; }

// A reserved range stands for its pages, so their handles mean nothing.

int cuMemAddressReserve(void** range, std::size_t bytes, std::size_t /*alignment*/, void* /*hint*/,
                        unsigned long long /*flags*/) {
  return call([&] {
    *range = state().memory.reserve(bytes);
    return *range != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

int cuMemAddressFree(void* /*range*/, std::size_t /*bytes*/) { return cudaSuccess; }

int cuMemCreate(unsigned long long* handle, std::size_t bytes, const void* /*properties*/,
                unsigned long long /*flags*/) {
  *handle = 1;
  return call([&] { return bytes <= free_bytes() ? cudaSuccess : cudaErrorMemoryAllocation; });
}

int cuMemRelease(unsigned long long /*handle*/) { return cudaSuccess; }

int cuMemMap(void* pages, std::size_t bytes, std::size_t /*offset*/, unsigned long long /*handle*/,
             unsigned long long /*flags*/) {
  return call([&] {
    state().memory.map(pages, bytes, current_device());
    return cudaSuccess;
  });
}

int cuMemUnmap(void* pages, std::size_t /*bytes*/) {
  return reliable_call(
      [&] { return state().memory.free(pages) ? cudaSuccess : cudaErrorInvalidValue; });
}

int cuMemSetAccess(void* /*pages*/, std::size_t /*bytes*/, const void* /*rights*/,
                   std::size_t /*count*/) {
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace emulation
