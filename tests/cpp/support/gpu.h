#pragma once

#include <cuda_runtime.h>

#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {

/// Throws unless the status is cudaSuccess.
void must(cudaError_t status);

/// Runs `body` while the stream captures a graph in global mode, which is PyTorch's default.
/// Returns whether the capture survived, and stayed empty.
bool capture_survives(cudaStream_t stream, const std::function<void()>& body);

/// A GPU and a stream of it, with the memory that a test allocates there.
class Gpu {
 public:
  explicit Gpu(int ordinal = 0, unsigned stream_flags = cudaStreamNonBlocking);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  Device device() const { return Device::cuda(ordinal_); }
  cudaStream_t stream() const { return stream_; }

  /// Starts `skew` bytes into an allocation, and ends where that ends.
  MutableBuffer allocate(std::uint64_t size, std::size_t skew = 0);
  MutableBuffer upload(ByteSpan bytes, std::size_t skew = 0);
  Bytes download(const MutableBuffer& buffer);
  void write(const MutableBuffer& buffer, ByteSpan bytes);
  /// Enqueues a pause and then the fill, and does not wait.
  void fill_later(const MutableBuffer& buffer, std::byte value);

 private:
  int ordinal_;
  cudaStream_t stream_ = nullptr;
  std::vector<void*> allocations_;
};

inline ConstBuffer as_const(const MutableBuffer& buffer) {
  return {buffer.data, buffer.size, buffer.device, buffer.stream};
}

inline MutableBuffer part_of(MutableBuffer buffer, std::uint64_t offset, std::uint64_t size) {
  return {static_cast<std::byte*>(buffer.data) + offset, size, buffer.device, buffer.stream};
}

/// Skips without a GPU, or fails if TENSORCAS_REQUIRE_GPU is set.
class GpuTest : public FolderTest {
 protected:
  void SetUp() override;

  std::unique_ptr<Gpu> gpu_;
};

}  // namespace tensorcas::test
