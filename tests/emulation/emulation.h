#pragma once

// What tests can see and do in the emulation, and not on a GPU.

#include <cstdint>
#include <functional>

namespace emulation {

struct Counters {
  std::uint64_t bytes_to_host = 0;
  std::uint64_t launches = 0;
  std::uint64_t device_wide_waits = 0;
  std::uint64_t peak_device_bytes = 0;  ///< Above what was allocated at the last reset.
};

/// Returns the counts since the last call.
Counters take_counters();
std::uint64_t live_device_bytes();

/// Runs just before each kernel from now on, with device memory open, as another stream could.
void before_each_kernel(std::function<void()> interference);

/// Makes the device look unused by this process. Returns whether it had a context.
bool drop_context(int device);

/// The device whose context the driver has bound to this thread, or -1. Every CUDA runtime in a
/// process follows it, PyTorch's too.
int bound_device();

/// Without them cudaMallocAsync fails, as it does on many virtual GPUs.
void support_memory_pools(bool supported);

/// Makes the nth runtime call from now fail once, counting from 1. Returns whether the failure
/// that was planned before has happened.
bool fail_call(int nth);

}  // namespace emulation
