// Both tables of a launch lie in pinned memory, because a copy to or from any other memory would
// make the host wait for the stream.

#include <optional>

#include "store/device/cuda/pinned.h"
#include "store/device/cuda/probe.h"
#include "store/device/gpu_hashes.h"

namespace tensorcas {
namespace {

class CudaHashes final : public GpuHashes {
 public:
  CudaHashes(const ChunkMap::Group& group, const Hooks& hooks)
      : chunks_(group.chunks), work_(group.device, group.stream, hooks) {
    const OnDevice scope(group.device);
    const std::size_t count = chunks_.size();
    auto* device_extents = work_.allocate<kernels::Extent>(count);
    auto* device_addresses = work_.allocate<Address>(count);
    tables_ = pinned_table(count * (sizeof(kernels::Extent) + sizeof(Address)));
    auto* extents = reinterpret_cast<kernels::Extent*>(tables_.get());
    addresses_ = reinterpret_cast<Address*>(extents + count);
    for (std::size_t i = 0; i < count; ++i)
      extents[i] = {chunks_[i].bytes.data(), chunks_[i].bytes.size()};

    work_.to_device(device_extents, extents, count);
    kernels::hash_chunks(device_extents, count, device_addresses, work_.stream());
    work_.to_host(addresses_, device_addresses, count);
    copied_.emplace(group.device).record(work_.stream());
    work_.leave();
  }

  void collect_addresses() override {
    const OnDevice scope(work_.device());
    copied_->wait();
    for (std::size_t i = 0; i < chunks_.size(); ++i) *chunks_[i].address = addresses_[i];
  }

 private:
  std::span<const ChunkMap::Chunk> chunks_;
  std::shared_ptr<std::byte> tables_;
  Address* addresses_ = nullptr;
  StreamWork work_;
  std::optional<Event> copied_;
};

}  // namespace

std::unique_ptr<GpuHashes> enqueue_hashing(const ChunkMap::Group& group, const Hooks& hooks) {
  return if_kernels_work(group.device, group.stream, hooks,
                         [&] { return std::make_unique<CudaHashes>(group, hooks); });
}

}  // namespace tensorcas
