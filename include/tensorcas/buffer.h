#pragma once

// These types describe memory that the caller owns, on the host or on a GPU, and the hooks through
// which a long call reaches back to its caller.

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
  static constexpr Device cuda(int ordinal) { return {Kind::kCuda, ordinal}; }
  /// A GPU of another make, whose memory only Hooks::copy can reach.
  static constexpr Device foreign(int ordinal) { return {Kind::kForeign, ordinal}; }

  constexpr bool is_cpu() const { return kind_ == Kind::kCpu; }
  constexpr bool is_cuda() const { return kind_ == Kind::kCuda; }
  constexpr int ordinal() const { return ordinal_; }
  /// "cpu", "cuda:N" or "gpu:N".
  std::string str() const {
    return is_cpu() ? "cpu" : (is_cuda() ? "cuda:" : "gpu:") + std::to_string(ordinal_);
  }

  friend auto operator<=>(Device, Device) = default;

 private:
  enum class Kind { kCpu, kCuda, kForeign };

  constexpr Device(Kind kind, int ordinal) : kind_(kind), ordinal_(ordinal) {}

  Kind kind_ = Kind::kCpu;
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

/// Bytes to move between the host and one allocation on a GPU, after the work on `stream`.
struct DeviceCopy {
  void* to = nullptr;
  const void* from = nullptr;
  std::uint64_t size = 0;
  Device device{};
  Stream stream{};
  bool to_device = false;
};

/// Hooks into one long operation. They run on the calling thread only.
struct Hooks {
  /// Runs about ten times a second. To cancel, throw: the exception reaches the caller, and a
  /// cancelled save leaves the store as it was.
  std::function<void(std::uint64_t bytes_done, std::uint64_t bytes_total)> progress{};

  /// Provides scratch memory on a GPU, aligned to 256 bytes, for use on the given stream, which may
  /// be one of the library's own. The default is cudaMallocAsync; a framework should pass its
  /// caching allocator. It returns null if the device is out of memory. After save_async, the
  /// deleter may run on another thread.
  std::function<std::shared_ptr<void>(std::uint64_t bytes, Device, Stream)> allocate{};

  /// Says that such a deleter may run while its stream still has work on the memory, as with
  /// cudaFreeAsync. save_async then gives all of it back before it returns.
  bool frees_in_stream_order = false;

  /// Moves tensors for a GPU on which the kernels cannot run (see gpu.h), and returns when the copy
  /// is done. The default is cudaMemcpyAsync; a framework can reach GPUs that this cannot.
  std::function<void(const DeviceCopy&)> copy{};

  /// Gets a message for the user when a load has met damage, and has got the right bytes all the
  /// same.
  std::function<void(const std::string&)> survived_damage{};
};

/// The number of GPUs this process can use: 0 without a driver, or in a build without CUDA.
int cuda_device_count() noexcept;

}  // namespace tensorcas
