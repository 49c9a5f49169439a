#include "store/write/chunk_sorter.h"

namespace tensorcas {

ChunkSorter::ChunkSorter(const StoreContext& store, PackWriter& packs)
    : packs_(packs), capacity_(store.backend->is_remote() ? store.write_buffer_size() / 2 : 0) {}

void ChunkSorter::expect(const ChunkMap::Chunk& chunk) {
  if (capacity_ == 0) return;
  const std::lock_guard lock(mutex_);
  expected_.try_emplace(*chunk.address, chunk.buffer, chunk.position);
}

void ChunkSorter::add(const EncodedObject& object) {
  std::unique_lock lock(mutex_);
  const auto expected = expected_.extract(object.entry.address);
  if (!expected) {
    lock.unlock();
    packs_.add(object.entry, object.bytes);
    return;
  }
  held_.emplace(expected.mapped(), Held{object.entry, copy_of(object.bytes)});
  held_bytes_ += sizeof(Held) + object.bytes.size();
  while (held_bytes_ > capacity_) pack_first();
}

void ChunkSorter::flush() {
  const std::lock_guard lock(mutex_);
  while (!held_.empty()) pack_first();
}

void ChunkSorter::pack_first() {
  const Held first = std::move(held_.extract(held_.begin()).mapped());
  held_bytes_ -= sizeof(Held) + first.bytes.size();
  packs_.add(first.entry, first.bytes);
}

}  // namespace tensorcas
