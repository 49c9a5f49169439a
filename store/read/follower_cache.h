#pragma once

// A FollowerCache is what a follower remembers from one update to the next. Nothing in it can make
// a read wrong: chunks and nodes go by their addresses, and what it says about the caller's memory
// is only a guess, which is checked. It serves one thread at a time.

#include <memory>
#include <unordered_map>
#include <utility>

#include "support/aligned_buffer.h"
#include "tensorcas/buffer.h"
#include "tensorcas/node.h"

namespace tensorcas {

/// A decoded chunk on the host.
struct HostChunk {
  explicit HostChunk(std::size_t length) : memory(length), size(length) {}

  MutableByteSpan bytes() const { return {memory.data(), size}; }

  AlignedBuffer memory;
  std::size_t size;
};

class FollowerCache {
 public:
  /// `budget` bounds the chunks that it keeps from one update.
  explicit FollowerCache(std::uint64_t budget) : budget_(budget) {}

  /// Forgets what was noted for an update that has not been accepted.
  void begin_update() { next_ = {}; }
  /// Forgets what the update did not note again.
  void accept_update() { last_ = std::exchange(next_, {}); }

  // Each of these gives null if it does not know.
  const Node* node(const Address& address) const { return find(last_.nodes, address); }
  const Address* chunk_at(const void* place) const { return find(last_.places, place); }
  std::shared_ptr<const HostChunk> chunk(const Address& address) const {
    const auto* found = find(next_.chunks, address);
    if (found == nullptr) found = find(last_.chunks, address);
    return found != nullptr ? *found : nullptr;
  }

  void note_node(const Address& address, const Node& node) {
    next_.nodes.try_emplace(address, node);
  }
  void note_chunk_at(const void* place, const Address& address) { next_.places[place] = address; }
  void note_chunk(const Address& address, const std::shared_ptr<const HostChunk>& chunk) {
    if (next_.bytes + chunk->size <= budget_ && next_.chunks.try_emplace(address, chunk).second)
      next_.bytes += chunk->size;
  }

 private:
  struct Update {
    std::unordered_map<Address, Node> nodes;
    std::unordered_map<const void*, Address> places;
    std::unordered_map<Address, std::shared_ptr<const HostChunk>> chunks;
    std::uint64_t bytes = 0;
  };

  template <class Map>
  static const typename Map::mapped_type* find(const Map& map, const typename Map::key_type& key) {
    const auto found = map.find(key);
    return found != map.end() ? &found->second : nullptr;
  }

  std::uint64_t budget_;
  Update last_;
  Update next_;
};

}  // namespace tensorcas
