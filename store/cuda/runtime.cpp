#include "store/cuda/runtime.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "store/gpu.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

using kernels::check;

/// Cleans up on a device. A failure here follows an earlier one that was reported, or means that
/// the process is exiting.
template <class Cleanup>
void quietly_on(Device device, const Cleanup& cleanup) noexcept {
  try {
    const OnDevice scope(device);
    check(cleanup(), "cleaning up");
  } catch (const std::exception&) {
    return;
  }
}

/// Null if the driver lacks it.
template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &function, 12000, 0);
#else
  cudaGetDriverEntryPoint(name, &function, 0);
#endif
  return reinterpret_cast<Function*>(function);
}

/// Selecting a device creates its context, which takes hundreds of megabytes there. A thread that
/// never chose a device reports device 0, and must not be "restored" to it.
bool has_context(int ordinal) {
  static auto* const get_state =
      driver_function<int(int, unsigned*, int*)>("cuDevicePrimaryCtxGetState");
  unsigned flags = 0;
  int active = 0;
  return get_state == nullptr || get_state(ordinal, &flags, &active) != 0 || active != 0;
}

/// Every CUDA runtime in the process, PyTorch's too, takes the current device from this context.
/// Null if the thread has none, and empty if the driver does not say.
std::optional<void*> bound_context() {
  static auto* const get_current = driver_function<int(void**)>("cuCtxGetCurrent");
  void* context = nullptr;
  if (get_current == nullptr || get_current(&context) != 0) return std::nullopt;
  return context;
}

void bind_context(void* context) {
  static auto* const set_current = driver_function<int(void*)>("cuCtxSetCurrent");
  if (set_current != nullptr) set_current(context);
}

struct PinnedPool {
  std::mutex mutex;
  std::map<std::size_t, std::vector<std::byte*>> free;
};

}  // namespace

int cuda_device_count() noexcept {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

std::shared_ptr<void> allocate_on_gpu(std::uint64_t bytes, Device device) {
  const OnDevice scope(device);
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocating a tensor");
  return {memory, [device](void* owned) { quietly_on(device, [&] { return cudaFree(owned); }); }};
}

OnDevice::OnDevice(Device device) : current_(device.ordinal()) {
  const std::string doing = "selecting " + device.str();
  check(cudaGetDevice(&previous_), doing.c_str());
  previous_context_ = bound_context();
  check(cudaSetDevice(current_), doing.c_str());
  cudaThreadExchangeStreamCaptureMode(&capture_mode_);
}

OnDevice::~OnDevice() {
  cudaThreadExchangeStreamCaptureMode(&capture_mode_);
  if (previous_ != current_ && has_context(previous_) && cudaSetDevice(previous_) != cudaSuccess) {
    cudaGetLastError();
  }
  if (previous_context_) bind_context(*previous_context_);
}

std::shared_ptr<std::byte> acquire_pinned(std::size_t bytes) {
  static auto& pool = *new PinnedPool;  // Never destroyed: CUDA may be gone by then.
  const auto give_back = [bytes](std::byte* memory) {
    const std::lock_guard lock(pool.mutex);
    pool.free[bytes].push_back(memory);
  };
  void* memory = nullptr;
  if (const std::lock_guard lock(pool.mutex); !pool.free[bytes].empty()) {
    memory = pool.free[bytes].back();
    pool.free[bytes].pop_back();
  }
  if (memory == nullptr) {
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "allocating pinned memory");
  }
  return {static_cast<std::byte*>(memory), give_back};
}

Event::Event(Device device) {
  cudaEvent_t event = nullptr;
  // A thread that waits should sleep, and leave its core to the training loop.
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync),
        "creating an event");
  event_.reset(event, [device](cudaEvent_t owned) {
    quietly_on(device, [&] { return cudaEventSynchronize(owned); });
    quietly_on(device, [&] { return cudaEventDestroy(owned); });
  });
}

void Event::record(cudaStream_t stream) {
  check(cudaEventRecord(event_.get(), stream), "recording an event");
}

void Event::wait() { check(cudaEventSynchronize(event_.get()), "waiting for a copy"); }

void Event::precede(cudaStream_t stream) {
  check(cudaStreamWaitEvent(stream, event_.get(), 0), "ordering two streams");
}

Queue::Queue(Device device, Stream stream, const Hooks& hooks)
    : device_(device),
      callers_stream_(static_cast<cudaStream_t>(stream.handle)),
      stream_(callers_stream_),
      hooks_(hooks) {
  const OnDevice scope(device_);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(stream_, &capture);
  if (status == cudaErrorStreamCaptureImplicit) {
    cudaGetLastError();
    throw InvalidArgumentError("the default stream on " + device_.str() +
                               " cannot be used while a blocking stream is capturing a CUDA "
                               "graph; call tensorcas outside the capture");
  }
  check(status, "inspecting the stream");
  if (capture != cudaStreamCaptureStatusNone) {
    throw InvalidArgumentError("the stream on " + device_.str() +
                               " is capturing a CUDA graph; call tensorcas outside the capture");
  }
}

void Queue::wait() { check(cudaStreamSynchronize(stream_), "waiting for the stream"); }

void Queue::detach() {
  Event& so_far = detached_at_.emplace(device_);
  so_far.record(stream_);
  cudaStream_t own = nullptr;
  check(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking), "creating a stream");
  stream_ = own;
  so_far.precede(stream_);
}

void Queue::close() noexcept {
  if (std::exchange(closed_, true)) return;
  detached_at_.reset();
  quietly_on(device_, [&] { return cudaStreamSynchronize(stream_); });
  // The caller's deleters may call CUDA, and this may be a background thread.
  quietly_on(device_, [&] {
    memory_.clear();
    return cudaSuccess;
  });
  memory_.clear();  // Even if the device could not be selected.
  if (stream_ != callers_stream_) quietly_on(device_, [&] { return cudaStreamDestroy(stream_); });
}

void* Queue::try_allocate(std::size_t bytes) {
  bytes = std::max<std::size_t>(bytes, 1);
  if (hooks_.allocate) {
    memory_.push_back(
        staying_on(device_, [&] { return hooks_.allocate(bytes, device_, {stream_}); }));
    cudaGetLastError();  // For kernels::Scratch.
    return memory_.back().get();
  }
  void* memory = nullptr;
  cudaError_t status = cudaMallocAsync(&memory, bytes, stream_);
  const bool pooled = status != cudaErrorNotSupported;  // Many virtual GPUs have no memory pools.
  if (!pooled) status = cudaMalloc(&memory, bytes);
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) return nullptr;
  check(status, "allocating scratch memory");
  memory_.emplace_back(memory, [this, pooled](void* owned) {
    quietly_on(device_, [&] { return pooled ? cudaFreeAsync(owned, stream_) : cudaFree(owned); });
  });
  return memory;
}

void* Queue::allocate_bytes(std::size_t bytes) {
  if (void* memory = try_allocate(bytes)) return memory;
  throw DeviceError("CUDA failed while allocating scratch memory: " + device_.str() +
                    " has too little; free some, or lower device_budget");
}

void Queue::copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  check(cudaMemcpyAsync(to, from, bytes, kind, stream_), "copying between host and device");
}

}  // namespace tensorcas
