#pragma once

// A Stager copies the chunks of one asynchronous save into a StagingQueue, within the memory
// budgets. From a GPU it takes only those that the store lacks, and has them encoded there. It runs
// on the caller's thread.

#include "store/async/save_queue.h"
#include "store/context/store_context.h"
#include "store/device/gpu.h"
#include "store/write/staging_queue.h"
#include "support/progress.h"

namespace tensorcas {

class Stager final : public StagingArea {
 public:
  /// `before_waiting` must start the work that drains the staged chunks.
  Stager(const StoreContext& store, SaveQueue& queue, StagingQueue& staged, const Hooks& hooks,
         std::function<void()> before_waiting);

  /// Stages every chunk that the save may need. Returns the addresses of the chunks that it staged
  /// from GPUs. A save that verifies may have to write any of those, so it needs them all.
  AddressSet run(const SaveOptions& options);

  /// The host budget, as it stands for this save.
  std::uint64_t host_limit() const { return host_limit_; }

  Lease reserve_host(std::uint64_t bytes) override;
  Lease reserve_device(Device device, std::uint64_t bytes) override;
  std::uint64_t host_room() override;
  Lease try_reserve_device(Device device, std::uint64_t bytes) override;
  void hand_over(std::unique_ptr<StagedBatch> batch) override {
    staged_chunks_.push(std::move(batch));
  }

 private:
  using Chunks = std::span<const ChunkMap::Chunk>;

  Lease reserve(Device device, std::uint64_t bytes, std::uint64_t limit);
  void stage_copies(const ChunkMap::Group& group);
  /// False if the GPU is too full for that.
  bool stage_from_gpu(const ChunkMap::Group& group, std::shared_ptr<GpuChunks>&& started,
                      const SaveOptions& options);
  std::vector<std::uint8_t> find_missing(std::span<const Address> addresses, int worker);
  std::vector<std::uint8_t> find_missing(std::span<const Address> addresses);

  const StoreContext& store_;
  SaveQueue& queue_;
  StagingQueue& staged_chunks_;
  const Hooks& hooks_;
  Progress progress_;
  std::function<void()> before_waiting_;
  std::uint64_t host_limit_;
  std::vector<std::shared_ptr<const AddressSet>> promised_;
  AddressSet staged_;
  // The caller waits for the lookups, so each thread looks into the index for itself.
  std::vector<std::optional<IndexedLog>> logs_;
  std::vector<std::optional<ReuseSet>> stored_;
};

}  // namespace tensorcas
