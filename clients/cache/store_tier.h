#pragma once

// The tier that keeps entries in a store. Every cache has one, and a remote store is another. It
// stores each entry as a delta against a similar one, and evicts the least recently used past a
// size. Several processes may share the store.

#include <mutex>

#include "clients/cache/tier.h"

namespace tensorcas::cache {

class StoreTier final : public Tier {
 public:
  using Counts = std::map<std::string, Counters>;

  StoreTier(Store store, std::uint64_t max_bytes)
      : store_(std::move(store)), max_bytes_(max_bytes) {}

  const Store& store() const { return store_; }
  std::string location() const override { return store_.location(); }
  void search(const Key& key, const VisitEntry& visit, const ReportDamage& report) override;
  void put(const Puts& puts) override { commit(puts, {}); }

  /// Also marks the entries that search() found as just used, removes those that it found damaged,
  /// which would stop gc, and adds to the stored counters. Does nothing in a read-only store.
  void commit(const Puts& puts, const Counts& counts);
  EvictResult evict(std::uint64_t max_bytes, bool dry_run) const;

 private:
  /// Whether a stored entry makes the put needless.
  bool is_redundant(const Put& put, const std::optional<NameRecord>& stored);
  /// Returns the puts that are still to do.
  Puts commit_some(const Puts& puts, const Counts& counts);

  Store store_;
  std::uint64_t max_bytes_;
  std::mutex mutex_;
  std::vector<std::string> used_;
  /// With the time of each, which tells it from a successor.
  std::map<std::string, std::int64_t> damaged_;
};

}  // namespace tensorcas::cache
