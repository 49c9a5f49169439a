#include "store/gpu.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

[[noreturn]] void refuse(Device device) {
  throw DeviceError("cannot use " + device.str() +
                    ": tensorcas was built without CUDA; rebuild it with nvcc on the PATH, or keep "
                    "the data on the CPU");
}

}  // namespace

int cuda_device_count() noexcept { return 0; }

std::shared_ptr<GpuChunks> hash_on_gpu(const ChunkMap::Place& place, const Hooks& /*hooks*/) {
  refuse(place.device);
}

std::unique_ptr<GpuUpload> upload_to_gpu(Device device, Stream /*stream*/,
                                         std::size_t /*batch_size*/, const Hooks& /*hooks*/) {
  refuse(device);
}

std::shared_ptr<void> allocate_on_gpu(std::uint64_t /*bytes*/, Device device) { refuse(device); }

}  // namespace tensorcas
