#pragma once

// A StagingQueue carries the copied chunks of an asynchronous save from the caller's thread, which
// pushes them, to the thread that writes them.

#include <deque>
#include <unordered_set>

#include "store/device/chunk_map.h"
#include "store/device/staging.h"
#include "store/log/marker.h"

namespace tensorcas {

class StagingQueue {
 public:
  /// The storages and the masks must outlive it.
  StagingQueue(std::span<const StorageSource> storages, const GapMasks* masks)
      : sources(storages), map(storages, masks) {}

  void push(std::unique_ptr<StagedBatch> batch);
  /// Says that nothing more will be pushed.
  void close() { end(State::kClosed); }
  /// Says that one side has failed. Drops all that was and will be pushed.
  void abandon() { end(State::kAbandoned); }

  /// Says which buffers to write after all. It must follow close(), and precede every pop().
  void keep_only(std::vector<bool> buffers);
  bool keeps(std::size_t buffer) const { return kept_.empty() || kept_[buffer]; }
  bool needs(const ChunkMap::Chunk& chunk) const;

  /// Waits for a batch. Null after the last; throws if the queue was abandoned.
  std::unique_ptr<StagedBatch> pop();

  /// Only the caller's thread may touch the bytes that these two point at.
  const std::span<const StorageSource> sources;
  const ChunkMap map;
  /// In these groups, a chunk that no batch holds has its address, and was stored or promised at
  /// the time of the call. This is final once the queue is closed.
  std::vector<const ChunkMap::Group*> hashed_on_gpus;
  /// Keeps gc from those chunks. Null if no GPU hashed anything.
  std::shared_ptr<Marker> marker;

 private:
  enum class State { kOpen, kClosed, kAbandoned };

  void end(State state);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::unique_ptr<StagedBatch>> batches_;
  State state_ = State::kOpen;
  std::vector<bool> kept_;
  /// Of equal chunks on a GPU only one is staged, which may be that of a buffer that is not kept.
  std::unordered_set<Address> kept_on_gpus_;
};

}  // namespace tensorcas
