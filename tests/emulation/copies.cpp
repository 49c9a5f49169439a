// Pinned host memory, and copies to, from and between devices.

#include <cstdlib>
#include <cstring>

#include "tests/emulation/state.h"

namespace emulation {
namespace {

bool is_pinned(const void* memory) {
  const auto* byte = static_cast<const char*>(memory);
  const auto after = state().pinned.upper_bound(byte);
  if (after == state().pinned.begin()) return false;
  return byte < std::prev(after)->first + std::prev(after)->second;
}

/// Host memory always is.
bool is_allocated(const void* memory, std::size_t bytes) {
  return !state().memory.contains(memory) || state().memory.device_of(memory, bytes);
}

cudaError_t push_copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  const bool from_device = state().memory.contains(from);
  // CUDA has read pageable memory when the call returns, and pinned memory only when the copy runs.
  std::vector<char> early;
  if (!from_device && !is_pinned(from)) {
    early.assign(static_cast<const char*>(from), static_cast<const char*>(from) + bytes);
  }
  return push(stream, [=, early = std::move(early)] {
    if (!is_allocated(to, bytes) || !is_allocated(from, bytes)) {
      fault("memory was freed before a copy of it ran");
    }
    std::memcpy(to, early.empty() ? from : early.data(), bytes);
    if (from_device && !state().memory.contains(to)) state().counters.bytes_to_host += bytes;
    if (!from_device && state().memory.contains(to)) state().counters.bytes_to_device += bytes;
  });
}

}  // namespace

bool on_current_device(const void* memory, std::size_t bytes) {
  const std::lock_guard lock(state().mutex);
  return state().memory.device_of(memory, bytes) == current_device();
}

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names.
extern "C" {

cudaError_t cudaHostRegister(void* memory, std::size_t bytes, unsigned /*flags*/) {
  return call([&] {
    if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
    state().pinned[static_cast<const char*>(memory)] = bytes;
    ++state().counters.pin_calls;
    state().counters.pinned_bytes += bytes;
    return cudaSuccess;
  });
}

cudaError_t cudaHostUnregister(void* memory) {
  return reliable_call([&] {
    state().pinned.erase(static_cast<const char*>(memory));
    return wait_for_device();
  });
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned flags) {
  *memory = std::aligned_alloc(256, (bytes / 256 + 1) * 256);
  if (*memory == nullptr) return noted(cudaErrorMemoryAllocation);
  std::memset(*memory, 0xA5, bytes);
  const cudaError_t status = cudaHostRegister(*memory, bytes, flags);
  if (status != cudaSuccess) std::free(*memory);
  return status;
}

cudaError_t cudaFreeHost(void* memory) {
  const cudaError_t status = cudaHostUnregister(memory);
  std::free(memory);
  return status;
}

struct cudaPointerAttributes {
  enum : int { kUnregistered, kPinned, kDevice } type;
  int device;
};

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* memory) {
  return call([&] {
    const std::optional<int> device = state().memory.device_of(memory, 0);
    attributes->device = device.value_or(0);
    attributes->type = device              ? cudaPointerAttributes::kDevice
                       : is_pinned(memory) ? cudaPointerAttributes::kPinned
                                           : cudaPointerAttributes::kUnregistered;
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  return call([&] {
    const auto is_on = [&](const void* memory, bool device) {
      if (kind == cudaMemcpyDefault) return is_allocated(memory, bytes);
      if (!device) return !state().memory.contains(memory);
      return kind == cudaMemcpyDeviceToDevice ? state().memory.device_of(memory, bytes).has_value()
                                              : on_current_device(memory, bytes);
    };
    const bool within = kind == cudaMemcpyDeviceToDevice;
    if (!is_on(to, within || kind == cudaMemcpyHostToDevice) ||
        !is_on(from, within || kind == cudaMemcpyDeviceToHost)) {
      return cudaErrorInvalidValue;
    }
    return push_copy(to, from, bytes, stream);
  });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from, int /*from_device*/,
                                std::size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  if (!on_current_device(memory, bytes)) return noted(cudaErrorInvalidValue);
  return enqueue(stream, [=] { std::memset(memory, value, bytes); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace emulation
