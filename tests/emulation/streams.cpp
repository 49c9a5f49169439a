// Streams and events. Work runs when somebody waits for it, on the thread that waits.

#include <utility>

#include "tests/emulation/state.h"

struct CUevent_st {  // NOLINT(readability-identifier-naming)
  int device = 0;
  cudaStream_t stream = nullptr;
  std::uint64_t position = 0;
};

namespace emulation {
namespace {

thread_local std::array<cudaStream_t, kMostDevices> per_thread_streams{};

bool has_reached(const CUstream_st& stream, std::uint64_t position) {
  return stream.enqueued - stream.pending.size() >= position;
}

void run_until(CUstream_st& stream, std::uint64_t position) {
  if (has_reached(stream, position)) return;
  state().memory.open();
  while (!has_reached(stream, position)) {
    const std::function<void()> work = std::move(stream.pending.front());
    stream.pending.pop_front();
    work();
  }
  state().memory.close();
}

cudaError_t wait_for(CUstream_st& stream, std::uint64_t position) {
  if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
  state().waiters_released.wait(state().mutex, [] {
    return !state().only_waiter || state().only_waiter == std::this_thread::get_id();
  });
  run_until(stream, position);
  return cudaSuccess;
}

/// Asking is not waiting, but a loop that does nothing else has to end.
cudaError_t poll(CUstream_st& stream, std::uint64_t position) {
  constexpr int kPatience = 10'000;
  thread_local int refusals = 0;
  if (breaks_a_capture()) return cudaErrorStreamCaptureUnsupported;
  if (has_reached(stream, position)) return cudaSuccess;
  return ++refusals % kPatience != 0 ? cudaErrorNotReady : wait_for(stream, position);
}

}  // namespace

CUstream_st& resolve(cudaStream_t stream) {
  constexpr std::uintptr_t kLegacyStream = 1;
  if (reinterpret_cast<std::uintptr_t>(stream) <= kLegacyStream) {
    return state().gpus[current_device()].default_stream;
  }
  if (stream == cudaStreamPerThread) {
    cudaStream_t& own = per_thread_streams[current_device()];
    if (own == nullptr) own = &state().streams.emplace_back(CUstream_st{current_device()});
    return *own;
  }
  if (stream->destroyed) fault("use of a destroyed stream");
  return *stream;
}

cudaError_t push(cudaStream_t stream, std::function<void()> work) {
  CUstream_st& queue = resolve(stream);
  if (queue.device != current_device()) return cudaErrorInvalidResourceHandle;
  if (stream == nullptr && a_blocking_stream_captures()) return cudaErrorStreamCaptureImplicit;
  if (queue.capture != nullptr) {
    queue.capture->nodes.push_back(std::move(work));
  } else {
    queue.pending.push_back(std::move(work));
    ++queue.enqueued;
  }
  return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  return call([&] { return push(stream, std::move(work)); });
}

cudaError_t wait_for_device() {
  ++state().counters.device_wide_waits;
  const cudaError_t status = wait_for(resolve(nullptr), resolve(nullptr).enqueued);
  if (status != cudaSuccess) return status;
  for (CUstream_st& stream : state().streams) {
    if (stream.device != current_device()) continue;
    if (stream.capture != nullptr) {  // In any mode.
      stream.capture->invalidated = true;
      return cudaErrorStreamCaptureUnsupported;
    }
    run_until(stream, stream.enqueued);
  }
  return cudaSuccess;
}

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names.
extern "C" {

cudaError_t cudaDeviceSynchronize() { return reliable_call(wait_for_device); }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -3;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return call([&] {
    *stream = &state().streams.emplace_back(CUstream_st{current_device()});
    (*stream)->blocking = flags != cudaStreamNonBlocking;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return reliable_call([&] {
    resolve(stream).destroyed = true;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return reliable_call([&] {
    if (resolve(stream).capture != nullptr) fault("waiting for a stream that is capturing");
    return wait_for(resolve(stream), resolve(stream).enqueued);
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return reliable_call([&] { return poll(resolve(stream), resolve(stream).enqueued); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call([&] {
    if (state().ignores_stream_waits) return cudaSuccess;
    return push(stream, [recorded = *event] {
      if (recorded.stream != nullptr) run_until(*recorded.stream, recorded.position);
    });
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return enqueue(stream, [=] { function(argument); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call([&] {
    *event = new CUevent_st{current_device()};
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] {
    if (resolve(stream).capture != nullptr) fault("an event was captured into a graph");
    if (event->device != resolve(stream).device) return cudaErrorInvalidResourceHandle;
    *event = {event->device, &resolve(stream), resolve(stream).enqueued};
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

// These two work in the event's own context, and so create none.

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(state().mutex);
  return noted(event->stream != nullptr ? wait_for(*event->stream, event->position) : cudaSuccess);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::lock_guard lock(state().mutex);
  return noted(event->stream != nullptr ? poll(*event->stream, event->position) : cudaSuccess);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace emulation
