#include "store/write/deduplicator.h"

#include <algorithm>

namespace tensorcas {
namespace {

/// For a loop over the addresses, whose later turns it prepares.
bool holds(const AddressTable& held, std::span<const Address> addresses, std::size_t i) {
  constexpr std::size_t kLookahead = 16;
  if (i + kLookahead < addresses.size()) held.prefetch(addresses[i + kLookahead]);
  return held.contains(addresses[i]);
}

}  // namespace

std::vector<std::uint8_t> flag_new_chunks(std::span<const ChunkMap::Chunk> chunks, int threads,
                                          const FindMissing& find_missing, AddressSet& chosen) {
  std::vector<std::uint8_t> flags(chunks.size());
  parallel_ranges(chunks.size(), kLookupBatch, threads, [&](IndexRange range, int worker) {
    std::ranges::copy(find_missing(addresses_of(slice(chunks, range)), worker),
                      &flags[range.begin]);
  });
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    if (flags[i] != 0 && !chosen.insert(*chunks[i].address).second) flags[i] = 0;
  }
  return flags;
}

bool Deduplicator::holds_all(std::span<const Address> addresses) {
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (!holds(held_, addresses, i)) return false;
  }
  return true;
}

std::optional<Location> Deduplicator::find(const Address& address) {
  const std::lock_guard lock(mutex_);
  return reused_.find(address);
}

std::optional<ParentChunk> Deduplicator::find_parent(const Address& parent, const Address& child) {
  const std::lock_guard lock(mutex_);
  const auto location = reused_.find(parent);
  // Other deltas may depend on a lost copy of the child, and only a whole one heals them.
  if (!location || log_.query([&](Index& index) { return index.may_be_a_base(child); })) {
    return std::nullopt;
  }
  return ParentChunk{parent, *location};
}

void Deduplicator::reuse_base(const ParentChunk& base) {
  const std::lock_guard lock(mutex_);
  reused_.reuse_base(base.address, base.location);
}

bool Deduplicator::is_due(const ParentChunk& base) {
  const std::lock_guard lock(mutex_);
  return must_be_read(base.location, base.location.whole());
}

bool Deduplicator::must_be_read(const Location& location, const Copy& scrubbed) const {
  return verifies() || scrub_.is_due(scrubbed) ||
         location.any_of([&](const Copy& copy) { return damage_.contains(copy.pack); });
}

std::optional<ByteSpan> Deduplicator::read(const Address& address, const Location& location,
                                           int worker) {
  return unless_unreadable([&] {
    try {
      return readers_[worker].fetch(address, location);
    } catch (const CorruptError&) {  // Any other failure says nothing about the pack.
      const std::lock_guard lock(mutex_);
      damage_.add(readers_[worker].damaged_pack());
      throw;
    }
  });
}

std::vector<std::uint8_t> Deduplicator::look_up(std::span<const Address> addresses,
                                                bool claim_missing, int worker) {
  std::unique_lock lock(mutex_);
  std::vector<Address> unknown;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (holds(held_, addresses, i)) continue;
    unknown.push_back(addresses[i]);
    positions.push_back(i);
  }
  const std::vector<std::optional<Location>> found = reused_.reuse(unknown);
  std::vector<std::uint8_t> missing(unknown.size());
  for (std::size_t i = 0; i < unknown.size(); ++i) {
    const std::optional<Location>& location = found[i];
    missing[i] = location ? 0 : 1;
    if (!location || !must_be_read(*location, location->copy)) continue;
    lock.unlock();
    missing[i] = is_sound(unknown[i], *location, worker) ? 0 : 1;
    lock.lock();
    if (missing[i] != 0) reused_.give_up(unknown[i]);
  }
  std::vector<std::uint8_t> flags(addresses.size());
  for (std::size_t i = 0; i < unknown.size(); ++i) {
    const bool is_first = (missing[i] != 0 && !claim_missing) || held_.insert(unknown[i]);
    flags[positions[i]] = is_first ? missing[i] : 0;
  }
  return flags;
}

}  // namespace tensorcas
