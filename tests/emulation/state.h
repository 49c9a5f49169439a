#pragma once

// The state that the stand-in's files share, and the rules that each runtime call follows.

#include <cuda_runtime.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "tests/emulation/device_memory.h"
#include "tests/emulation/emulation.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names.

struct CUgraph_st {
  std::vector<std::function<void()>> nodes{};
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  unsigned long long id = 0;
  bool invalidated = false;
};

struct CUstream_st {
  int device = 0;
  std::deque<std::function<void()>> pending{};
  std::uint64_t enqueued = 0;
  bool blocking = true;
  CUgraph_st* capture = nullptr;
  bool destroyed = false;
};

// NOLINTEND(readability-identifier-naming)

namespace emulation {

inline constexpr int kMostDevices = 16;
inline constexpr std::size_t kDeviceBytes = std::size_t{8} << 30;

/// A pointer to one is also the handle of its context.
struct Gpu {
  CUstream_st default_stream;
  Card card = Card::kSound;
  std::atomic<bool> has_context = false;
  std::set<const void*> loaded_kernels;
};

struct State {
  State();

  std::recursive_mutex mutex;
  DeviceMemory memory;
  std::array<Gpu, kMostDevices> gpus;
  std::atomic<int> device_count = 2;
  std::atomic<int> started_in = 0;  ///< The process that first used CUDA.
  std::list<CUstream_st> streams;   ///< All but the default ones.
  std::map<const char*, std::size_t> pinned;

  Counters counters{};
  std::uint64_t baseline_bytes = 0;
  std::uint64_t bytes_to_be_freed = 0;
  std::function<void()> before_kernel;
  int calls_until_failure = 0;
  bool memory_pools = true;
  bool ignores_stream_waits = false;
  std::optional<std::thread::id> only_waiter;
  std::condition_variable_any waiters_released;
};

State& state();

// Devices and errors.

/// That of the thread's context, or else the one that the thread has selected.
int current_device();
/// Binds the current device's context to the thread, and creates it if need be.
void use_context();
/// Whether a parent of this process has used CUDA. Asking counts as a use.
bool is_forked();
/// Makes a failure the thread's last error.
cudaError_t noted(cudaError_t status);

/// A runtime call that releases or waits, which the code under test has to be able to count on.
template <class Body>
cudaError_t reliable_call(const Body& body) {
  if (is_forked()) return noted(cudaErrorInitializationError);
  const std::lock_guard lock(state().mutex);
  use_context();
  return noted(body());
}

/// Any other runtime call. A test may have chosen it to fail.
template <class Body>
cudaError_t call(const Body& body) {
  return reliable_call([&]() -> cudaError_t {
    int& countdown = state().calls_until_failure;
    const bool fails = countdown == 1;
    if (countdown > 0) --countdown;
    return fails ? cudaErrorMemoryAllocation : body();
  });
}

// Streams and graphs. These need the lock.

CUstream_st& resolve(cudaStream_t stream);
cudaError_t push(cudaStream_t stream, std::function<void()> work);
cudaError_t wait_for_device();

/// For a call that allocates, frees or waits. Returns whether a capture forbids it to this thread.
bool breaks_a_capture();
/// The legacy default stream is unusable while this is so.
bool a_blocking_stream_captures();

}  // namespace emulation
