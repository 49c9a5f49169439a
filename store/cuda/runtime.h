#pragma once

// Owners for the CUDA runtime's resources. No destructor throws.

#include <cuda_runtime.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/cuda/kernels.h"
#include "tensorcas/buffer.h"

namespace tensorcas {

/// Makes a device current for a scope, and leaves the thread with the context that it had, or none.
/// Within it, this thread does not disturb a graph that another thread is capturing.
class OnDevice {
 public:
  explicit OnDevice(Device device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  int previous_ = 0;
  int current_;
  std::optional<void*> previous_context_;
  cudaStreamCaptureMode capture_mode_ = cudaStreamCaptureModeRelaxed;
};

/// For a call that may run the caller's hooks, which are free to select another device. `device`
/// is the current one, and will be afterwards.
template <class Call>
auto staying_on(Device device, const Call& call) {
  const OnDevice scope(device);
  return call();
}

/// Page-locked host memory from a pool that lasts as long as the process: pinning is slow, and
/// unpinning waits for every stream of the device.
std::shared_ptr<std::byte> acquire_pinned(std::size_t bytes);

/// Its last copy waits for it, so declare it after the memory that the work before it touches.
class Event {
 public:
  /// The device must be current.
  explicit Event(Device device);
  void record(cudaStream_t stream);
  /// Returns at once if nothing was recorded.
  void wait();
  /// Holds back later work on `stream` until the event has happened.
  void precede(cudaStream_t stream);

 private:
  std::shared_ptr<CUevent_st> event_;
};

/// One operation's use of the caller's stream. It owns the device memory that its work needs, and
/// its destructor waits for that work, so declare it after any host memory that the work touches.
/// Its device must be current when a method is called.
class Queue {
 public:
  Queue(Device device, Stream stream, const Hooks& hooks);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { close(); }

  Device device() const { return device_; }
  cudaStream_t stream() const { return stream_; }

  template <class T>
  T* allocate(std::size_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T)));
  }
  /// Null if the device is out of memory.
  void* try_allocate(std::size_t bytes);
  kernels::Scratch scratch() {
    return [this](std::size_t bytes) { return allocate_bytes(bytes); };
  }

  template <class T>
  void to_device(T* device, const T* host, std::size_t count) {
    copy(device, host, count * sizeof(T), cudaMemcpyHostToDevice);
  }
  template <class T>
  void to_host(T* host, const T* device, std::size_t count) {
    copy(host, device, count * sizeof(T), cudaMemcpyDeviceToHost);
  }

  void wait();

  /// Goes on after the work so far on a stream of its own, so that the caller's is free for other
  /// work, or to be destroyed. Nothing may be allocated afterwards.
  void detach();
  /// What the destructor does. Nothing may be enqueued afterwards.
  void close() noexcept;

 private:
  void* allocate_bytes(std::size_t bytes);
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind);

  Device device_;
  cudaStream_t callers_stream_;
  cudaStream_t stream_;
  const Hooks& hooks_;
  std::optional<Event> detached_at_;
  bool closed_ = false;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace tensorcas
