// store/device/gpu.h for a build without CUDA, in which only Hooks::copy reaches a GPU.

#include "store/device/gpu.h"
#include "tensorcas/gpu.h"

namespace tensorcas {
namespace {

[[noreturn]] void refuse(Device device) {
  throw DeviceError("cannot use " + device.str() + ": " + why_no_kernels(device) +
                    ", or keep the data on the CPU");
}

}  // namespace

int cuda_device_count() noexcept { return 0; }

CudaBuild cuda_build() { return {}; }

std::string why_no_kernels(Device device, Stream /*stream*/, const Hooks& /*hooks*/) {
  return device.is_cuda() ? "tensorcas was built without CUDA; rebuild it with nvcc on the PATH"
                          : "it is not an NVIDIA GPU";
}

bool try_wait_for_stream(Device /*device*/, Stream /*stream*/) { return false; }

std::shared_ptr<GpuChunks> hash_on_gpu(const ChunkMap::Group& /*group*/, const Hooks& /*hooks*/) {
  return nullptr;
}

std::unique_ptr<GpuUpload> upload_to_gpu(Device /*device*/, Stream /*stream*/,
                                         std::size_t /*batch_size*/, const Hooks& /*hooks*/) {
  return nullptr;
}

void copy_with_cuda(const DeviceCopy& copy) { refuse(copy.device); }

std::shared_ptr<void> allocate_on_gpu(std::uint64_t /*bytes*/, Device device) { refuse(device); }

void prepare_gpus() noexcept {}

std::uint64_t idle_pinned_bytes() { return 0; }

}  // namespace tensorcas
