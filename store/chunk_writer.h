#pragma once

#include "store/gpu.h"
#include "store/object_writer.h"
#include "store/progress.h"

namespace tensorcas {

/// The save pipeline: hashes chunks where they live and writes those that the store lacks.
///
/// What is written is always a private copy under the hash of that copy, so memory that changes
/// during a save cannot put wrong bytes under an address.
class ChunkWriter {
 public:
  /// `elements` describes each buffer of the map that will be put.
  ChunkWriter(const Repository& repository, ObjectWriter& objects, Progress& progress,
              std::vector<Elements> elements);

  /// Fills in every chunk's address. The object writer then holds all of them.
  void put(const ChunkMap& map, const Hooks& hooks);

 private:
  using Chunks = std::span<const ChunkMap::Chunk>;

  void put_from_host(Chunks chunks);
  bool all_stored(Chunks chunks);
  void put_from_gpu(Chunks chunks, GpuChunks& gpu);
  std::vector<std::uint8_t> missing_once(Chunks chunks);
  void put_batch(std::span<const StagedChunk> batch);
  /// Returns whether any chunk was new.
  bool put_staged(std::span<const StagedChunk> staged, int worker);

  const Repository& repository_;
  ObjectWriter& objects_;
  Progress& progress_;
  std::vector<Elements> elements_;
};

}  // namespace tensorcas
