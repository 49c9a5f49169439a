#pragma once

// The threads of a save finish their chunks in any order. At a URL, a ChunkSorter holds a number of
// them back and packs them in the order of the snapshot. A tensor then lies in one piece, and one
// request reads it.

#include <map>
#include <mutex>
#include <unordered_map>

#include "store/context/store_context.h"
#include "store/device/chunk_map.h"
#include "store/write/object_encoder.h"
#include "store/write/pack_writer.h"

namespace tensorcas {

/// Many threads may use it at once.
class ChunkSorter {
 public:
  ChunkSorter(const StoreContext& store, PackWriter& packs);

  /// Says where a chunk belongs that is about to be added.
  void expect(const ChunkMap::Chunk& chunk);
  /// An object that was not expected goes into its pack at once.
  void add(const EncodedObject& object);
  void flush();

 private:
  using Place = std::pair<std::uint32_t, std::uint32_t>;
  struct Held {
    PackEntry entry;
    Bytes bytes;
  };

  void pack_first();

  PackWriter& packs_;
  std::size_t capacity_;
  std::mutex mutex_;
  std::unordered_map<Address, Place> expected_;
  std::multimap<Place, Held> held_;
  std::size_t held_bytes_ = 0;
};

}  // namespace tensorcas
