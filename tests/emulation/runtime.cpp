#include <cuda_runtime.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <mutex>
#include <string_view>
#include <utility>

#include "tests/emulation/blocks.h"
#include "tests/emulation/device_memory.h"
#include "tests/emulation/emulation.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names.

struct CUstream_st {
  int device = 0;
  std::deque<std::function<void()>> pending{};
  std::uint64_t enqueued = 0;
  bool blocking = true;
  bool capturing = false;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  bool invalidated = false;
  bool destroyed = false;
};

struct CUevent_st {
  int device = 0;
  cudaStream_t stream = nullptr;
  std::uint64_t position = 0;
};

namespace emulation {
namespace {

constexpr int kDevices = 2;

struct State {
  std::recursive_mutex mutex;
  DeviceMemory memory;
  std::array<CUstream_st, kDevices> default_streams{{{0}, {1}}};
  std::list<CUstream_st> streams;
  std::array<std::atomic<bool>, kDevices> has_context{};
  Counters counters;
  std::uint64_t baseline_bytes = 0;
  std::function<void()> before_kernel;
  int calls_until_failure = 0;
  bool memory_pools = true;
  std::atomic<pid_t> initialised_in = 0;
};

State& state() {
  static auto& instance = *new State;
  return instance;
}

CUstream_st per_thread_handle;

thread_local int current_device = 0;
thread_local void* bound_context = nullptr;  // One of the default streams stands for it.
thread_local cudaError_t last_error = cudaSuccess;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
thread_local std::array<cudaStream_t, kDevices> per_thread_streams{};

cudaError_t noted(cudaError_t status) {
  if (status != cudaSuccess) last_error = status;
  return status;
}

bool is_forked() {
  pid_t first = 0;
  return !state().initialised_in.compare_exchange_strong(first, getpid()) && first != getpid();
}

/// One runtime call, which a test may have chosen to fail.
template <class Body>
cudaError_t call(const Body& body) {
  const std::lock_guard lock(state().mutex);
  if (state().calls_until_failure > 0) {
    if (--state().calls_until_failure == 0) return noted(cudaErrorMemoryAllocation);
  }
  return noted(body());
}

/// A call that releases or waits, which the code under test has to be able to count on.
template <class Body>
cudaError_t reliable_call(const Body& body) {
  const std::lock_guard lock(state().mutex);
  return noted(body());
}

/// For a call that allocates, frees or waits. Returns whether a capture forbids it to this thread.
bool breaks_a_capture() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return false;
  bool breaks = false;
  for (CUstream_st& stream : state().streams) {
    if (stream.capturing && stream.capture_mode == cudaStreamCaptureModeGlobal) {
      breaks = stream.invalidated = true;
    }
  }
  return breaks;
}

/// The legacy default stream is unusable while this is so.
bool a_blocking_stream_captures() {
  return std::ranges::any_of(state().streams, [](const CUstream_st& stream) {
    return stream.capturing && stream.blocking && stream.device == current_device;
  });
}

CUstream_st& resolve(cudaStream_t stream) {
  if (stream == cudaStreamPerThread) {
    cudaStream_t& own = per_thread_streams[current_device];
    if (own == nullptr) own = &state().streams.emplace_back(CUstream_st{current_device});
    return *own;
  }
  if (stream != nullptr && stream->destroyed) fault("use of a destroyed stream");
  return stream != nullptr ? *stream : state().default_streams[current_device];
}

cudaError_t run_until(CUstream_st& stream, std::uint64_t position) {
  state().memory.open();
  while (stream.enqueued - stream.pending.size() < position) {
    const std::function<void()> work = std::move(stream.pending.front());
    stream.pending.pop_front();
    work();
  }
  state().memory.close();
  return cudaSuccess;
}

cudaError_t push(cudaStream_t handle, std::function<void()> work) {
  CUstream_st& stream = resolve(handle);
  if (stream.device != current_device) return cudaErrorInvalidResourceHandle;
  if (stream.capturing) fault("work was captured into a graph");
  if (handle == nullptr && a_blocking_stream_captures()) return cudaErrorStreamCaptureImplicit;
  stream.pending.push_back(std::move(work));
  ++stream.enqueued;
  return cudaSuccess;
}

cudaError_t allocate(void** memory, std::size_t bytes) {
  if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
  State& all = state();
  *memory = all.memory.allocate(bytes, current_device);
  if (all.memory.live_bytes() > all.baseline_bytes + all.counters.peak_device_bytes) {
    all.counters.peak_device_bytes = all.memory.live_bytes() - all.baseline_bytes;
  }
  return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

int get_primary_context_state(int device, unsigned* /*flags*/, int* active) {
  *active = state().has_context[device] ? 1 : 0;
  return 0;
}

int get_context(void** context) {
  *context = bound_context;
  return 0;
}

int set_context(void* context) {
  bound_context = context;
  if (context != nullptr) current_device = bound_device();
  return 0;
}

}  // namespace

bool on_current_device(const void* memory, std::size_t bytes) {
  const std::lock_guard lock(state().mutex);
  return state().memory.is_live(memory, bytes, current_device);
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  return call([&] { return push(stream, std::move(work)); });
}

cudaError_t enqueue_like_thrust(cudaStream_t stream, std::function<void()> work) {
  enqueue(stream, std::move(work));
  return cudaGetLastError();
}

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread_body) {
  const unsigned blocks = config.gridDim.x;
  const unsigned threads = config.blockDim.x;
  if (blocks == 0 || threads == 0 || threads > kMaxThreads) return cudaErrorInvalidConfiguration;
  return enqueue(config.stream, [blocks, threads, body = std::move(thread_body)] {
    ++state().counters.launches;
    if (state().before_kernel) state().before_kernel();
    run_grid(blocks, threads, body);
  });
}

Counters take_counters() {
  const std::lock_guard lock(state().mutex);
  state().baseline_bytes = state().memory.live_bytes();
  return std::exchange(state().counters, {});
}

std::uint64_t live_device_bytes() {
  const std::lock_guard lock(state().mutex);
  return state().memory.live_bytes();
}

void before_each_kernel(std::function<void()> interference) {
  const std::lock_guard lock(state().mutex);
  state().before_kernel = std::move(interference);
}

bool drop_context(int device) { return state().has_context[device].exchange(false); }

int bound_device() {
  return bound_context != nullptr ? static_cast<CUstream_st*>(bound_context)->device : -1;
}

void support_memory_pools(bool supported) {
  const std::lock_guard lock(state().mutex);
  state().memory_pools = supported;
}

bool fail_call(int nth) {
  const std::lock_guard lock(state().mutex);
  return std::exchange(state().calls_until_failure, nth) == 0;
}

}  // namespace emulation

using emulation::breaks_a_capture;
using emulation::call;
using emulation::current_device;
using emulation::noted;
using emulation::reliable_call;
using emulation::resolve;
using emulation::run_until;
using emulation::state;

CUstream_st* const cudaStreamPerThread = &emulation::per_thread_handle;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidDevice ? "invalid device ordinal" : "an emulated call failed";
}

cudaError_t cudaGetLastError() { return std::exchange(emulation::last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = emulation::kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  if (emulation::is_forked()) return noted(cudaErrorInitializationError);
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (emulation::is_forked()) return noted(cudaErrorInitializationError);
  if (device < 0 || device >= emulation::kDevices) return noted(cudaErrorInvalidDevice);
  emulation::set_context(&state().default_streams[device]);
  state().has_context[device] = true;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/) {
  const auto offer = [&](std::string_view name, auto* implementation) {
    if (name == symbol) *function = reinterpret_cast<void*>(implementation);
  };
  *function = nullptr;
  offer("cuDevicePrimaryCtxGetState", emulation::get_primary_context_state);
  offer("cuCtxGetCurrent", emulation::get_context);
  offer("cuCtxSetCurrent", emulation::set_context);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return call([&] { return emulation::allocate(memory, bytes); });
}

cudaError_t cudaFree(void* memory) {
  return reliable_call([&] {
    if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
    ++state().counters.device_wide_waits;
    run_until(resolve(nullptr), resolve(nullptr).enqueued);
    for (CUstream_st& stream : state().streams) {
      if (stream.device == current_device) run_until(stream, stream.enqueued);
    }
    return state().memory.free(memory) ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream) {
  return call([&] {
    if (!state().memory_pools) return cudaErrorNotSupported;
    if (resolve(stream).device != current_device) return cudaErrorInvalidResourceHandle;
    return emulation::allocate(memory, bytes);
  });
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return reliable_call([&] {
    if (!state().memory_pools) return cudaErrorNotSupported;
    if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
    const auto release = [memory] {
      if (!state().memory.free(memory)) emulation::fault("freeing what was not allocated");
    };
    if (!resolve(stream).pending.empty()) return emulation::push(stream, release);
    release();
    return cudaSuccess;
  });
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return call([&] {
    if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
    *memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
    return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto is_on = [&](const void* memory, bool device) {
    return device ? emulation::on_current_device(memory, bytes) : !state().memory.contains(memory);
  };
  if (bytes == 0) return cudaSuccess;
  if (!is_on(to, kind != cudaMemcpyDeviceToHost) || !is_on(from, kind != cudaMemcpyHostToDevice)) {
    return noted(cudaErrorInvalidValue);
  }
  return emulation::enqueue(stream, [=, device = current_device] {
    if (!state().memory.is_live(kind == cudaMemcpyHostToDevice ? to : from, bytes, device)) {
      emulation::fault("memory was freed before a copy of it ran");
    }
    std::memcpy(to, from, bytes);
    if (kind == cudaMemcpyDeviceToHost) state().counters.bytes_to_host += bytes;
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  if (!emulation::on_current_device(memory, bytes)) return noted(cudaErrorInvalidValue);
  return emulation::enqueue(stream, [=] { std::memset(memory, value, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return call([&] {
    *stream = &state().streams.emplace_back(CUstream_st{current_device});
    (*stream)->blocking = flags != cudaStreamNonBlocking;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return reliable_call([&] {
    resolve(stream).destroyed = true;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return reliable_call([&] {
    if (resolve(stream).capturing) emulation::fault("waiting for a stream that is capturing");
    if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
    return run_until(resolve(stream), resolve(stream).enqueued);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call([&] {
    return emulation::push(stream, [recorded = *event] {
      if (recorded.stream != nullptr) run_until(*recorded.stream, recorded.position);
    });
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call([&] {
    if (stream == nullptr && emulation::a_blocking_stream_captures()) {
      return cudaErrorStreamCaptureImplicit;
    }
    *status =
        resolve(stream).capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, emulation::thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call([&] {
    resolve(stream).capturing = true;
    resolve(stream).capture_mode = mode;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call([&] {
    resolve(stream).capturing = false;
    *graph = nullptr;
    const bool invalidated = std::exchange(resolve(stream).invalidated, false);
    return invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t /*graph*/) { return cudaSuccess; }

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return emulation::enqueue(stream, [=] { function(argument); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call([&] {
    *event = new CUevent_st{current_device};
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] {
    if (resolve(stream).capturing) emulation::fault("an event was captured into a graph");
    if (event->device != resolve(stream).device) return cudaErrorInvalidResourceHandle;
    *event = {event->device, &resolve(stream), resolve(stream).enqueued};
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return reliable_call([&] {
    if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
    return event->stream != nullptr ? run_until(*event->stream, event->position) : cudaSuccess;
  });
}

// NOLINTEND(readability-identifier-naming)
