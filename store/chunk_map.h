#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "support/layouts.h"
#include "support/parallel.h"
#include "tensorcas/address.h"
#include "tensorcas/buffer.h"
#include "tensorcas/objects.h"

namespace tensorcas {

/// Some buffers cut into chunks, and sorted by where they live.
class ChunkMap {
 public:
  struct Chunk {
    ByteSpan bytes;  ///< On its place's device.
    std::uint32_t buffer;
    std::uint32_t position;  ///< Among the chunks of its buffer.
    Address* address;        ///< For the caller to fill in.
  };

  /// The host, or one stream of one GPU. It has at least one chunk.
  struct Place {
    Device device;
    Stream stream;
    std::vector<ConstBuffer> buffers{};
    std::vector<Chunk> chunks{};
  };

  /// Chunks whose bytes are elsewhere count as the host's, and point at a stand-in of their size.
  enum class Bytes { kInMemory, kElsewhere };

  explicit ChunkMap(std::span<const ConstBuffer> buffers, Bytes where = Bytes::kInMemory);
  explicit ChunkMap(std::span<const StorageSource> sources, Bytes where = Bytes::kInMemory);
  ChunkMap(const ChunkMap&) = delete;
  ChunkMap& operator=(const ChunkMap&) = delete;

  /// The host comes first, so that its work overlaps the hashing on the GPUs.
  const std::vector<Place>& places() const { return places_; }
  std::uint64_t total_bytes() const { return total_bytes_; }

  // Once the addresses are filled in:
  const std::vector<Address>& addresses() const { return addresses_; }
  std::vector<Node> storage_nodes() const;

 private:
  std::vector<std::uint64_t> sizes_;
  std::vector<Address> addresses_;
  std::vector<Place> places_;
  std::uint64_t total_bytes_ = 0;
};

std::vector<Address> addresses_of(std::span<const ChunkMap::Chunk> chunks);

}  // namespace tensorcas
