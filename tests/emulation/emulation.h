#pragma once

// What tests can see and do on the stand-in, and not on a GPU. Python reaches the functions with C
// linkage through site/stand_in.py.

#include <cstdint>
#include <functional>

namespace emulation {

struct Counters {
  std::uint64_t bytes_to_host;
  std::uint64_t bytes_to_device;
  std::uint64_t launches;      ///< Of tensorcas's kernels.
  std::uint64_t kernel_loads;  ///< A kernel is loaded when it is first used on a device.
  std::uint64_t device_wide_waits;
  std::uint64_t pin_calls;
  std::uint64_t pinned_bytes;
  std::uint64_t peak_device_bytes;  ///< Above what was allocated at the last reset.
};

/// How a device treats tensorcas's kernels. PyTorch's always work.
enum class Card : int {
  kSound,
  kWithoutCode,  ///< The build has no code for it.
  kFaulty,       ///< It skips the last block of each launch, and reports nothing.
  kLying,        ///< One instruction, which only the codecs use, gives a wrong bit.
};

extern "C" {

/// Returns the counts since the last call.
Counters take_counters();
/// Without those that a stream is going to free.
std::uint64_t live_device_bytes();

void set_card(int device, Card card);
/// Plugs in a device that the process has never used, and returns its ordinal.
int add_device(Card card);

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

/// While this is on, a wait by any other thread blocks, and so runs nothing. The calling thread
/// then decides alone which stream goes first.
void hold_other_threads(bool held);

/// Makes cudaStreamWaitEvent do nothing, to show that a test would notice a missing one.
void ignore_stream_waits(bool ignored);

}  // extern "C"

/// Runs just before each kernel from now on, with device memory open, as another stream could.
void before_each_kernel(std::function<void()> interference);

}  // namespace emulation
