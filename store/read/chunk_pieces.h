#pragma once

// A read of a storage's bytes is cut into pieces, each of which lies within one chunk.

#include <fmt/core.h>

#include <algorithm>

#include "store/format/node_kinds.h"

namespace tensorcas {

/// A chunk, or a part of one, and where it is to go.
struct ChunkPiece {
  Address chunk;
  std::uint32_t chunk_size;
  std::uint32_t skip;
  MutableBuffer into;
};

/// Calls `visit` with each piece in turn. `storage` is the one that the read names.
template <class Visit>
void for_each_piece(const StorageRead& read, const StoredStorage& storage, const Visit& visit) {
  const auto& [data, size, device, stream] = read.into;
  if (size > 0 && (read.offset > storage.size || size > storage.size - read.offset)) {
    throw CorruptError(fmt::format("{} bytes at offset {} lie outside the storage {}, which has {}",
                                   size, read.offset, read.storage.hex(), storage.size));
  }
  for (std::uint64_t done = 0; done < size;) {
    const std::uint64_t offset = read.offset + done;
    const auto skip = static_cast<std::uint32_t>(offset % kChunkSize);
    const auto chunk_size = static_cast<std::uint32_t>(
        std::min<std::uint64_t>(storage.size - (offset - skip), kChunkSize));
    const std::uint64_t length = std::min<std::uint64_t>(chunk_size - skip, size - done);
    const MutableBuffer into{static_cast<std::byte*>(data) + done, length, device, stream};
    visit(ChunkPiece{storage.chunks[offset / kChunkSize], chunk_size, skip, into});
    done += length;
  }
}

}  // namespace tensorcas
