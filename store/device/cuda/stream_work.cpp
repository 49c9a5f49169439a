#include "store/device/cuda/stream_work.h"

#include <algorithm>
#include <utility>

#include "store/device/gpu.h"
#include "tensorcas/gpu.h"

namespace tensorcas {
namespace {

using kernels::check;

}  // namespace

std::shared_ptr<void> allocate_on_gpu(std::uint64_t bytes, Device device) {
  const OnDevice scope(device);
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocating a tensor");
  return {memory, [device](void* owned) { quietly_on(device, [&] { return cudaFree(owned); }); }};
}

bool try_wait_for_stream(Device device, Stream stream) {
  if (!device.is_cuda() || cuda_device_count() == 0) return false;
  const OnDevice scope(device);
  const Hooks none;
  StreamWork(device, stream, none).wait();
  return true;
}

void copy_with_cuda(const DeviceCopy& copy) {
  const OnDevice scope(copy.device);
  const Hooks none;
  StreamWork work(copy.device, copy.stream, none);
  auto* to = static_cast<std::byte*>(copy.to);
  const auto* from = static_cast<const std::byte*>(copy.from);
  copy.to_device ? work.to_device(to, from, copy.size) : work.to_host(to, from, copy.size);
  work.wait();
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

StreamWork::StreamWork(Device device, Stream stream, const Hooks& hooks)
    : device_(device), stream_(static_cast<cudaStream_t>(stream.handle)), hooks_(hooks) {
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

void StreamWork::wait() { check(cudaStreamSynchronize(stream_), "waiting for the stream"); }

void StreamWork::follow(const StreamWork& other) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  cudaError_t status = cudaEventRecord(event, other.stream_);
  if (status == cudaSuccess) status = cudaStreamWaitEvent(stream_, event, 0);
  cudaEventDestroy(event);  // CUDA keeps it until it has happened.
  check(status, "ordering two streams");
}

bool StreamWork::leave() {
  uses_stream_ = false;
  if (frees_in_stream_order_) close();
  return frees_in_stream_order_;
}

void StreamWork::close() noexcept {
  if (std::exchange(uses_stream_, false)) {
    quietly_on(device_, [&] { return cudaStreamSynchronize(stream_); });
  }
  if (memory_.empty()) return;
  // The caller's deleters may call CUDA, and this may be a background thread.
  quietly_on(device_, [&] {
    memory_.clear();
    return cudaSuccess;
  });
  memory_.clear();  // Even if the device could not be selected.
}

void* StreamWork::allocate_bytes(std::size_t bytes) {
  bytes = std::max<std::size_t>(bytes, 1);
  std::shared_ptr<void> owner;
  if (hooks_.allocate) {
    owner = staying_on(device_, [&] { return hooks_.allocate(bytes, device_, {stream_}); });
    frees_in_stream_order_ = hooks_.frees_in_stream_order;
  } else {
    void* memory = nullptr;
    cudaError_t status = cudaMallocAsync(&memory, bytes, stream_);
    const bool pooled = status != cudaErrorNotSupported;  // Many virtual GPUs have no memory pools.
    if (!pooled) status = cudaMalloc(&memory, bytes);
    cudaGetLastError();
    frees_in_stream_order_ = pooled;
    if (status != cudaErrorMemoryAllocation) {
      check(status, "allocating scratch memory");
      owner.reset(memory, [this, pooled](void* owned) {
        quietly_on(device_,
                   [&] { return pooled ? cudaFreeAsync(owned, stream_) : cudaFree(owned); });
      });
    }
  }
  if (!owner) throw NoScratchMemory(device_);
  return memory_.emplace_back(std::move(owner)).get();
}

void StreamWork::copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  check(cudaMemcpyAsync(to, from, bytes, kind, stream_), "copying between host and device");
}

}  // namespace tensorcas
