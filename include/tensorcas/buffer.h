#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tensorcas {

using Bytes = std::vector<std::byte>;
using ByteSpan = std::span<const std::byte>;
using MutableByteSpan = std::span<std::byte>;

class Device {
 public:
  /// The host.
  constexpr Device() = default;
  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int ordinal) { return Device(ordinal); }

  constexpr bool is_cuda() const { return ordinal_ >= 0; }
  constexpr int ordinal() const { return ordinal_; }
  /// "cpu" or "cuda:N".
  std::string str() const { return is_cuda() ? "cuda:" + std::to_string(ordinal_) : "cpu"; }

  friend auto operator<=>(Device, Device) = default;

 private:
  explicit constexpr Device(int ordinal) : ordinal_(ordinal) {}
  int ordinal_ = -1;
};

/// A cudaStream_t. Null is the legacy default stream.
struct Stream {
  void* handle = nullptr;
  friend auto operator<=>(Stream, Stream) = default;
};

/// Memory that the caller owns, at any alignment. On a GPU the library's reads and writes are
/// ordered after the work already enqueued on `stream`, which must belong to `device`.
template <class Pointer>
struct BasicBuffer {
  Pointer data = nullptr;
  std::uint64_t size = 0;
  Device device{};
  Stream stream{};
};

using ConstBuffer = BasicBuffer<const void*>;
using MutableBuffer = BasicBuffer<void*>;

/// Hooks into one long operation. Both run on the calling thread only.
struct Hooks {
  /// Runs about ten times a second. To cancel, throw: the exception reaches the caller, and a
  /// cancelled save leaves the store as it was.
  std::function<void(std::uint64_t bytes_done, std::uint64_t bytes_total)> progress{};

  /// Provides scratch memory on a GPU, aligned to 256 bytes, for use on the given stream. The
  /// default is cudaMallocAsync; a framework should pass its caching allocator. It returns null if
  /// the device is out of memory. After save_async, the deleter may run on another thread.
  std::function<std::shared_ptr<void>(std::uint64_t bytes, Device, Stream)> allocate{};
};

/// The number of GPUs this process can use: 0 without a driver, or in a build without CUDA.
int cuda_device_count() noexcept;

}  // namespace tensorcas
