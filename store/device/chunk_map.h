#pragma once

// A ChunkMap cuts the buffers of a save into chunks, and sorts them by the device and stream that
// they are on. It holds the address of each chunk, which whoever hashes the chunk fills in.

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "support/parallel.h"
#include "support/reach.h"
#include "tensorcas/objects.h"

namespace tensorcas {

/// For some buffers, by position, the bytes that belong to a tensor. The others are saved as zeros,
/// so that the rest of a matrix does not get into the store along with one of its columns.
using GapMasks = std::map<std::size_t, Reach>;

class ChunkMap {
 public:
  struct Chunk {
    ByteSpan bytes;  ///< On its group's device.
    std::uint32_t buffer;
    std::uint32_t position;  ///< Among the chunks of its buffer.
    Address* address;        ///< For the caller to fill in.
  };

  /// Chunks that are all on the host, or all on one stream of one GPU. There is at least one.
  struct Group {
    Device device;
    Stream stream;
    /// If this is set, every buffer of the group has a mask, so only copy_chunks() may read them.
    const GapMasks* masks = nullptr;
    std::vector<ConstBuffer> buffers{};
    std::vector<Chunk> chunks{};
  };

  /// Chunks whose bytes are elsewhere count as the host's, and only their sizes mean anything.
  enum class Bytes { kInMemory, kElsewhere };

  /// The masks must outlive the map.
  explicit ChunkMap(std::vector<ConstBuffer> buffers, const GapMasks* masks = nullptr,
                    Bytes where = Bytes::kInMemory);
  explicit ChunkMap(std::span<const StorageSource> sources, const GapMasks* masks = nullptr,
                    Bytes where = Bytes::kInMemory);
  ChunkMap(const ChunkMap&) = delete;
  ChunkMap& operator=(const ChunkMap&) = delete;

  /// The host comes first, so that its work overlaps the hashing on the GPUs.
  const std::vector<Group>& groups() const { return groups_; }
  const std::vector<ConstBuffer>& buffers() const { return buffers_; }
  std::uint64_t total_bytes() const { return total_bytes_; }
  /// Those of all chunks, buffer after buffer.
  const std::vector<Address>& addresses() const { return addresses_; }

 private:
  std::vector<ConstBuffer> buffers_;
  std::vector<Address> addresses_;
  std::vector<Group> groups_;
  std::uint64_t total_bytes_ = 0;
};

std::vector<Address> addresses_of(std::span<const ChunkMap::Chunk> chunks);

}  // namespace tensorcas
