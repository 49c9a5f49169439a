#pragma once

// What a save does with the chunks that a GPU has encoded. If the host could have stored one in
// that form too, its bytes go into the pack as they are. Otherwise the host decodes it, and then
// treats it like any other. The host also decodes a sample, to see that the GPU computes correctly.

#include "store/device/staging.h"
#include "store/write/deduplicator.h"

namespace tensorcas {

/// Many threads may use it at once. Its methods throw ConflictError if a GPU has gone wrong, or if
/// the store has lost a base that it used. The next attempt at a save then does without those.
class GpuResults {
 public:
  GpuResults(const ChunkMap& map, Deduplicator& deduplicator, int threads)
      : map_(map), deduplicator_(deduplicator), workers_(threads) {}

  /// The chunk as it should be packed, or nothing if the host had better encode it. `object` has
  /// the parent and the base that the host would try.
  std::optional<EncodedObject> accept(const StagedChunk& chunk, const PlainObject& object,
                                      std::uint32_t most_depth, int worker);

  /// The plain bytes, checked against the checksum. They go to the worker's memory at `offset`,
  /// where there is room for kChunkSize bytes in all.
  ByteSpan decode(const StagedChunk& chunk, std::size_t offset, int worker);

  /// Whether it is a sample, or comes from a GPU that has been found to go wrong.
  bool must_verify(const StagedChunk& chunk) const;
  /// Decodes a sample, and hashes it again.
  void verify(const StagedChunk& chunk, int worker);

 private:
  struct Worker {
    Decoder decoder;
    AlignedBuffer memory{kChunkSize};
  };

  Device device_of(const StagedChunk& chunk) const {
    return map_.buffers()[chunk.source->buffer].device;
  }
  ByteSpan read_base(const StagedChunk& chunk, int worker);
  [[noreturn]] void refuse_lost_base(const StagedChunk& chunk) const;
  [[noreturn]] void refuse_wrong_result(const StagedChunk& chunk) const;

  const ChunkMap& map_;
  Deduplicator& deduplicator_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace tensorcas
