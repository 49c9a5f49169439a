#include "tests/cpp/support/gpu.h"

#include <chrono>
#include <cstdlib>
#include <thread>

#include "tensorcas/gpu.h"

namespace tensorcas::test {
namespace {

/// Runs on a device, then leaves device 0 current, so that the library has to switch by itself.
template <class Body>
void on_device(int ordinal, const Body& body) {
  must(cudaSetDevice(ordinal));
  body();
  must(cudaSetDevice(0));
}

}  // namespace

void must(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

bool capture_survives(cudaStream_t stream, const std::function<void()>& body) {
  must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  EXPECT_NO_THROW(body());
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(stream, &graph) != cudaSuccess) return false;
  std::size_t captured = 0;
  must(cudaGraphGetNodes(graph, nullptr, &captured));
  must(cudaGraphDestroy(graph));
  return captured == 0;
}

Gpu::Gpu(int ordinal, unsigned stream_flags) : ordinal_(ordinal) {
  on_device(ordinal_, [&] { must(cudaStreamCreateWithFlags(&stream_, stream_flags)); });
}

Gpu::~Gpu() {
  cudaSetDevice(ordinal_);
  cudaStreamSynchronize(stream_);
  for (void* memory : allocations_) cudaFree(memory);
  cudaStreamDestroy(stream_);
  cudaSetDevice(0);
}

MutableBuffer Gpu::allocate(std::uint64_t size, std::size_t skew) {
  void* memory = nullptr;
  on_device(ordinal_, [&] { must(cudaMalloc(&memory, size + skew)); });
  allocations_.push_back(memory);
  return part_of({memory, 0, device(), {stream_}}, skew, size);
}

MutableBuffer Gpu::upload(ByteSpan bytes, std::size_t skew) {
  const MutableBuffer buffer = allocate(bytes.size(), skew);
  write(buffer, bytes);
  return buffer;
}

Bytes Gpu::download(const MutableBuffer& buffer) {
  Bytes bytes(buffer.size);
  on_device(ordinal_, [&] {
    must(cudaMemcpyAsync(bytes.data(), buffer.data, bytes.size(), cudaMemcpyDeviceToHost, stream_));
    must(cudaStreamSynchronize(stream_));
  });
  return bytes;
}

void Gpu::write(const MutableBuffer& buffer, ByteSpan bytes) {
  on_device(ordinal_, [&] {
    must(cudaMemcpyAsync(buffer.data, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream_));
    must(cudaStreamSynchronize(stream_));
  });
}

void Gpu::fill_later(const MutableBuffer& buffer, std::byte value) {
  const auto pause = [](void* /*unused*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  };
  on_device(ordinal_, [&] {
    must(cudaLaunchHostFunc(stream_, pause, nullptr));
    must(cudaMemsetAsync(buffer.data, std::to_integer<int>(value), buffer.size, stream_));
  });
}

void GpuTest::SetUp() {
  if (cuda_device_count() == 0) {
    ASSERT_EQ(std::getenv("TENSORCAS_REQUIRE_GPU"), nullptr) << "there is no usable GPU";
    GTEST_SKIP() << "there is no GPU; the emulation runs this test too";
  }
  gpu_ = std::make_unique<Gpu>();
  ASSERT_EQ(why_no_kernels(gpu_->device()), "") << "the test would pass through the host";
}

}  // namespace tensorcas::test
