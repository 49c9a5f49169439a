#pragma once

#include "store/async/capture.h"
#include "store/gpu.h"
#include "store/save/object_writer.h"
#include "support/progress.h"

namespace tensorcas {

/// How to encode the chunks of one buffer.
struct BufferHints {
  Elements elements{};
  /// The chunks of a stored buffer that probably resembles it.
  std::vector<Address> parents{};
};

/// The save pipeline: hashes chunks where they live and writes those that the store lacks. Each
/// form of put() fills in every chunk's address, and the object writer then holds all of them.
///
/// What is written is always a private copy under the hash of that copy, so memory that changes
/// during a save cannot put wrong bytes under an address.
class ChunkWriter {
 public:
  /// `hints` has one element for each buffer of the map that will be put.
  ChunkWriter(const Repository& repository, ObjectWriter& objects, Progress& progress,
              std::vector<BufferHints> hints);

  void put(const ChunkMap& map, const Hooks& hooks);
  void put(const ChunkMap& map, const FetchBytes& fetch);
  /// Throws ConflictError if a chunk that stayed on a GPU is not in the store.
  void put(Capture& capture);

  std::uint64_t downloaded_bytes() const { return downloaded_bytes_; }

 private:
  using Chunks = std::span<const ChunkMap::Chunk>;

  /// A try at a delta costs a read. While tries in a buffer fail, they get rarer.
  class Backoff {
   public:
    bool should_try() { return skips_.fetch_sub(1) <= 0; }
    void record(bool paid);

   private:
    std::atomic<int> failures_ = 0;
    std::atomic<int> skips_ = 0;
  };

  void put_from_host(const ChunkMap::Place& place);
  bool all_stored(Chunks chunks, int worker);
  /// False if the GPU is too full for that.
  bool put_from_gpu(Chunks chunks, GpuChunks& gpu);
  void put_downloaded(std::span<const StagedChunk> batch);
  std::vector<std::uint8_t> missing_once(Chunks chunks);
  void put_batch(std::span<const StagedChunk> batch);
  /// Returns whether any chunk was new.
  bool put_staged(std::span<const StagedChunk> staged, int worker);
  void write(const StagedChunk& chunk, int worker);

  const Repository& repository_;
  ObjectWriter& objects_;
  Progress& progress_;
  std::vector<BufferHints> hints_;
  std::vector<Backoff> backoffs_;
  std::uint64_t downloaded_bytes_ = 0;
};

}  // namespace tensorcas
