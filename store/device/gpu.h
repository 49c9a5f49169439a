#pragma once

// All that the store asks of a GPU. The build picks the implementation: cuda/ or no_cuda/.
// Work goes on the caller's stream, and destructors wait for it. Where these functions decline a
// GPU, copy_path.h takes over.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "store/device/staging.h"
#include "tensorcas/error.h"

namespace tensorcas {

/// The most chunks or pieces that cross the bus in one batch.
inline constexpr std::size_t kMaxBatchItems = 8192;

/// A GPU is too full for the kernels' scratch memory. The copy path needs none.
class NoScratchMemory : public DeviceError {
 public:
  explicit NoScratchMemory(Device device)
      : DeviceError(device.str() + " has too little free memory") {}
};

/// The chunks of one group on a GPU. download() and stage() throw NoScratchMemory before they have
/// passed on any chunk, or not at all.
class GpuChunks {
 public:
  virtual ~GpuChunks() = default;

  /// Waits for the hashes, and fills in each chunk's address.
  virtual void collect_addresses() = 0;

  /// Brings the chunks whose flag is set to the host, and passes them to `consume` in batches of
  /// at most `batch_size` bytes, each while the next is on its way.
  virtual void download(std::span<const std::uint8_t> flags, std::size_t batch_size,
                        const ConsumeChunks& consume) = 0;

  /// Enqueues copies to the host of the chunks whose flag is set, and does not wait for them. As
  /// far as the device's budget allows, the caller's stream only copies them within the device.
  /// This is the last use of the caller's memory, stream and hooks.
  virtual void stage(std::span<const std::uint8_t> flags, std::size_t batch_size,
                     StagingArea& area) = 0;
};

/// Starts hashing and returns. The group must outlive the result and what it stages. Null for the
/// host, and for a GPU that cannot run the kernels.
std::shared_ptr<GpuChunks> hash_on_gpu(const ChunkMap::Group& group, const Hooks& hooks);

/// hash_on_gpu() for each group. One with masks gets null, since the kernels cannot apply those.
inline std::vector<std::shared_ptr<GpuChunks>> hash_on_gpus(const ChunkMap& map,
                                                            const Hooks& hooks) {
  std::vector<std::shared_ptr<GpuChunks>> started;
  for (const ChunkMap::Group& group : map.groups()) {
    started.push_back(group.masks == nullptr ? hash_on_gpu(group, hooks) : nullptr);
  }
  return started;
}

/// Moves batches of small pieces to their places on one GPU.
class GpuUpload {
 public:
  /// Writes piece i of a batch to targets[i], which is host memory.
  using Fill = std::function<void(std::span<std::byte* const> targets)>;

  virtual ~GpuUpload() = default;

  /// Each destination has at most kChunkSize bytes, and together they fit the batch size.
  virtual void send(std::span<const MutableByteSpan> destinations, const Fill& fill) = 0;
  virtual void finish() = 0;
};

/// `hooks` must outlive the result. Null if the GPU cannot run the kernels.
std::unique_ptr<GpuUpload> upload_to_gpu(Device device, Stream stream, std::size_t batch_size,
                                         const Hooks& hooks);

/// What stands in for Hooks::copy.
void copy_with_cuda(const DeviceCopy& copy);

/// Memory that is not tied to a stream.
std::shared_ptr<void> allocate_on_gpu(std::uint64_t bytes, Device device);

/// Loads the kernels onto the GPUs that this process uses already, so that the first save need not.
/// It never starts CUDA, and creates no context.
void prepare_gpus() noexcept;

/// Pinned host memory that the library keeps for the next save.
std::uint64_t idle_pinned_bytes();

}  // namespace tensorcas
