#include "store/context/kept_bases.h"

#include <sys/mman.h>

#include <algorithm>
#include <set>
#include <utility>

namespace tensorcas {

void KeptBases::set_limit(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  limit_ = bytes;
  if (held_bytes() <= limit_) return;
  const std::size_t staying = limit_ / BlockPool::kBlockSize;
  forget_chunks_in(std::span(blocks_).subspan(std::min(staying, blocks_.size())));
}

bool KeptBases::copy_out(const Address& address, MutableByteSpan into) {
  std::unique_lock lock(mutex_);
  const auto found = chunks_.find(address);
  if (found == chunks_.end() || found->second.size != into.size()) return false;
  // While it is out of the map, nobody can write to it.
  auto kept = chunks_.extract(found);
  lock.unlock();
  std::copy_n(kept.mapped().memory.get(), into.size(), into.data());
  lock.lock();
  chunks_.insert(std::move(kept));
  return true;
}

void KeptBases::keep(const Address& address, ByteSpan bytes, const Address& replaced,
                     BlockPool& pool) {
  std::unique_lock lock(mutex_);
  const auto old = chunks_.extract(replaced);
  const bool fits = old && old.mapped().size == bytes.size();
  Kept kept{fits ? old.mapped().memory : allocate(bytes.size(), pool), bytes.size(), saves_};
  if (!kept.memory) return;
  lock.unlock();
  std::copy(bytes.begin(), bytes.end(), kept.memory.get());
  lock.lock();
  chunks_.insert_or_assign(address, std::move(kept));
}

void KeptBases::forget(const Address& address) {
  const std::lock_guard lock(mutex_);
  chunks_.erase(address);
}

void KeptBases::begin_save() {
  const std::lock_guard lock(mutex_);
  std::vector<std::weak_ptr<std::byte>> reclaimed;
  for (const auto& each : blocks_) {
    const auto block = each.lock();
    if (block && BlockPool::was_reclaimed(block.get())) reclaimed.push_back(each);
  }
  if (!reclaimed.empty()) forget_chunks_in(reclaimed);
}

void KeptBases::end_save() {
  constexpr std::uint64_t kMostIdleSaves = 8;  // A checkpoint may consist of several snapshots.
  const std::lock_guard lock(mutex_);
  ++saves_;
  std::erase_if(chunks_,
                [&](const auto& each) { return each.second.save + kMostIdleSaves < saves_; });
  for (const auto& each : blocks_) {
    if (const auto block = each.lock()) madvise(block.get(), BlockPool::kBlockSize, MADV_FREE);
  }
}

std::shared_ptr<std::byte> KeptBases::allocate(std::size_t size, BlockPool& pool) {
  std::shared_ptr<std::byte> block = blocks_.empty() ? nullptr : blocks_.back().lock();
  if (!block || used_of_last_block_ + size > BlockPool::kBlockSize) {
    if (held_bytes() + BlockPool::kBlockSize > limit_) return nullptr;
    blocks_.emplace_back(block = pool.acquire());
    used_of_last_block_ = 0;
  }
  return {block, block.get() + std::exchange(used_of_last_block_, used_of_last_block_ + size)};
}

void KeptBases::forget_chunks_in(std::span<const std::weak_ptr<std::byte>> blocks) {
  const std::set<std::weak_ptr<std::byte>, std::owner_less<>> going(blocks.begin(), blocks.end());
  std::erase_if(chunks_, [&](const auto& each) { return going.contains(each.second.memory); });
}

std::uint64_t KeptBases::held_bytes() {
  // The last one stays in the list, since it is the one whose use is counted.
  if (blocks_.empty()) return 0;
  const auto last = blocks_.end() - 1;
  blocks_.erase(std::remove_if(blocks_.begin(), last, [](auto& each) { return each.expired(); }),
                last);
  return (blocks_.size() - (blocks_.back().expired() ? 1 : 0)) * BlockPool::kBlockSize;
}

}  // namespace tensorcas
