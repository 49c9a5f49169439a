#include "store/write/base_prefetcher.h"

namespace tensorcas {

BasePrefetcher::BasePrefetcher(const StoreContext& store)
    : backend_(*store.backend),
      is_enabled_(backend_.is_remote() && store.write_buffer_size() >= kPackSize) {}

void BasePrefetcher::plan(std::span<const DeltaHints> hints, ReadSession& session) {
  if (!is_enabled_) return;
  std::vector<Address> parents;
  for (const DeltaHints& each : hints)
    parents.insert(parents.end(), each.parents.begin(), each.parents.end());
  session.finder.locate_each(parents, [&](std::size_t /*index*/, const Location* location) {
    if (location == nullptr) return;
    const auto& [pack, slot, is_suspect] = location->whole();
    const auto [position, is_new] = positions_.try_emplace(pack, packs_.size());
    Planned& planned =
        is_new ? packs_.emplace_back(Planned{pack, slot.offset, 0}) : packs_[position->second];
    planned.begin = std::min<std::uint64_t>(planned.begin, slot.offset);
    planned.end = std::max(planned.end, std::uint64_t{slot.offset} + slot.stored_size);
    planned.needed_bytes += slot.stored_size;
  });
  for (Planned& planned : packs_) {
    if (planned.file || planned.unchecked) continue;
    const auto status =
        session.log.query([&](Index& index) { return index.find_pack(planned.id); });
    if (!status || body_size(status->ref) > planned.end + planned.needed_bytes / 4) continue;
    planned.end = body_size(status->ref);
    planned.unchecked = status->ref;
  }
}

void BasePrefetcher::count(std::size_t chunks, std::size_t new_chunks) {
  const std::lock_guard lock(mutex_);
  chunks_ += chunks;
  new_chunks_ += new_chunks;
}

void BasePrefetcher::before_reading(const PackId& pack) {
  constexpr std::size_t kEnoughToTell = 8;
  constexpr std::uint64_t kWorthARequest = std::uint64_t{4} << 20;
  std::unique_lock lock(mutex_);
  const auto position = positions_.find(pack);
  if (position == positions_.end() || new_chunks_ < kEnoughToTell || 2 * new_chunks_ < chunks_)
    return;
  for (std::size_t i = position->second; i < std::min(packs_.size(), position->second + 2); ++i) {
    auto& [id, begin, end, needed_bytes, unchecked, file] = packs_[i];
    if (file || needed_bytes < kWorthARequest || 2 * needed_bytes < end - begin) continue;
    file = backend_.open_sized(pack_file(id), end);
    if (file) file->prefetch(begin, end - begin);
  }

  Planned& planned = packs_[position->second];
  const auto ref = planned.file ? std::exchange(planned.unchecked, {}) : std::nullopt;
  lock.unlock();
  if (!ref || !is_intact(backend_, *ref)) return;
  lock.lock();
  intact_.push_back(pack);
}

}  // namespace tensorcas
