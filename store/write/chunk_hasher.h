#pragma once

// The first step of a save: giving each chunk its address. Chunks are hashed where they live, so
// only new ones leave a GPU. Where it can, that encodes them first.
//
// The next step gets a private copy of each chunk that may be new, under the hash of that very
// copy. So memory that changes during a save cannot put wrong bytes under an address.

#include "store/codec/gpu_encoder.h"
#include "store/context/store_context.h"
#include "store/device/gpu.h"
#include "store/write/deduplicator.h"
#include "store/write/gpu_results.h"
#include "store/write/staging_queue.h"
#include "support/progress.h"

namespace tensorcas {

/// Nothing if the store does not compress.
std::optional<GpuEncodeOptions> gpu_encode_options(const StoreContext& store,
                                                   std::span<const StorageSource> sources,
                                                   GpuEncodeOptions::FindMissing find_missing);

class ChunkHasher {
 public:
  /// Takes copies whose chunks have their addresses, and returns whether any of them was new. Many
  /// threads call it at once.
  using NextStep = std::function<bool(std::span<const StagedChunk>, int worker)>;

  ChunkHasher(const StoreContext& store, const ChunkMap& map, Deduplicator& deduplicator,
              GpuResults& gpu_results, Progress& progress, NextStep next)
      : store_(store),
        map_(map),
        deduplicator_(deduplicator),
        gpu_results_(gpu_results),
        progress_(progress),
        next_(std::move(next)) {}

  // Each of these three fills in all of the map's addresses. They differ in where the bytes are.
  void hash_memory(const Hooks& hooks, const std::optional<GpuEncodeOptions>& encoding);
  void hash_fetched(const FetchBytes& fetch);
  /// Throws ConflictError if a chunk that stayed on a GPU is not in the store after all.
  void hash_staged(StagingQueue& staged);

  /// The size of the chunks that came from GPUs, as they crossed the bus.
  std::uint64_t downloaded_bytes() const { return downloaded_bytes_; }

 private:
  using Chunks = std::span<const ChunkMap::Chunk>;

  void hash_on_host(const ChunkMap::Group& group);
  bool all_stored(Chunks chunks, int worker);
  /// False if the GPU is too full for that.
  bool download_new(const ChunkMap::Group& group, GpuChunks& gpu, const Hooks& hooks,
                    const std::optional<GpuEncodeOptions>& encoding);
  std::vector<std::uint8_t> flag_new(Chunks chunks);
  void pass_on_batch(std::span<const StagedChunk> batch, const StagingQueue* staged = nullptr);
  bool pass_on(std::span<const StagedChunk> copies, int worker);

  const StoreContext& store_;
  const ChunkMap& map_;
  Deduplicator& deduplicator_;
  GpuResults& gpu_results_;
  Progress& progress_;
  NextStep next_;
  std::uint64_t downloaded_bytes_ = 0;
};

}  // namespace tensorcas
