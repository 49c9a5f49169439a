#pragma once

// Owners for work on a stream, and for the device memory that it needs. No destructor throws.

#include <memory>
#include <vector>

#include "store/device/cuda/on_device.h"

namespace tensorcas {

/// Its last copy waits for it, so declare it after the memory that the work before it touches.
class Event {
 public:
  /// The device must be current.
  explicit Event(Device device);
  void record(cudaStream_t stream);
  /// Returns at once if nothing was recorded.
  void wait();

 private:
  std::shared_ptr<CUevent_st> event_;
};

/// One operation's use of a stream. It owns the device memory that its work needs, and its
/// destructor waits for that work, so declare it after any host memory that the work touches.
/// Its device must be current when a method is called.
class StreamWork {
 public:
  /// Refuses a stream that is capturing a graph.
  StreamWork(Device device, Stream stream, const Hooks& hooks);
  StreamWork(const StreamWork&) = delete;
  StreamWork& operator=(const StreamWork&) = delete;
  ~StreamWork() { close(); }

  Device device() const { return device_; }
  cudaStream_t stream() const { return stream_; }
  const Hooks& hooks() const { return hooks_; }

  /// Throws NoScratchMemory if the device is full.
  template <class T>
  T* allocate(std::size_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T)));
  }
  /// A copy on the device. The items must live until the stream has read them.
  template <class T>
  const T* upload(const std::vector<T>& items) {
    T* copy = allocate<T>(items.size());
    to_device(copy, items.data(), items.size());
    return copy;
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
  /// Holds back later work until the other's work so far is done.
  void follow(const StreamWork& other);

  /// Ends the use of the stream and the hooks without waiting. The owner must wait for the work by
  /// an event before it destroys this. Memory that can go back in stream order does so now, and
  /// this returns whether that was all of it.
  bool leave();
  /// What the destructor does. Nothing may be enqueued afterwards.
  void close() noexcept;

 private:
  void* allocate_bytes(std::size_t bytes);
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind);

  Device device_;
  cudaStream_t stream_;
  const Hooks& hooks_;
  bool uses_stream_ = true;
  bool frees_in_stream_order_ = true;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace tensorcas
