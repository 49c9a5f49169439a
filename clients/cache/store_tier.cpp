#include "clients/cache/store_tier.h"

#include <algorithm>
#include <ranges>

#include "clients/cache/entry_node.h"
#include "clients/cache/records.h"

namespace tensorcas::cache {
namespace {

/// Another writer has stored an entry that this one was about to.
struct LostRace : std::exception {};

/// A cache's recent entries, to choose the bases of deltas from.
class DeltaBases {
 public:
  DeltaBases(const Store& store, const std::string& cache) : store_(store) {
    constexpr std::size_t kMostBases = 1000;
    const std::vector<NameRecord> records = store.list(prefix_of(cache), kEntries);
    for (const NameRecord& record : records | std::views::reverse | std::views::take(kMostBases)) {
      bases_.emplace_back(min_hash_in(record), record.address);
    }
  }

  bool empty() const { return bases_.empty(); }

  std::optional<Node> most_similar(const MinHash& min_hash) const {
    const auto best = std::ranges::max_element(
        bases_, {}, [&](const auto& each) { return similarity(each.first, min_hash); });
    try {
      return empty() ? std::nullopt : std::optional(store_.reader().node(best->second));
    } catch (const CorruptError&) {
      return std::nullopt;
    }
  }

 private:
  const Store& store_;
  std::vector<std::pair<MinHash, Address>> bases_;
};

}  // namespace

void StoreTier::search(const Key& key, const VisitEntry& visit, const ReportDamage& report) {
  const std::vector<NameRecord> records = store_.list(prefix_of(key), kEntries);
  for (const NameRecord& record : records | std::views::reverse) {
    std::optional<Item> item;
    try {
      Reader reader = store_.reader();
      item = read_entry(reader, record.name, Parts::kValue);
    } catch (const CorruptError& error) {
      report(error.what());
      const std::lock_guard lock(mutex_);
      damaged_[record.name.text] = record.saved_at_ns;
    }
    if (!item || !visit(std::move(item->entry))) continue;
    const std::lock_guard lock(mutex_);
    std::erase(used_, record.name.text);
    used_.push_back(record.name.text);
    return;
  }
}

void StoreTier::commit(const Puts& puts, const Counts& counts) {
  if (store_.is_readonly()) return;
  Puts left = puts;
  do {
    left = commit_some(left, counts);
  } while (!left.empty());

  if (puts.empty()) return;
  std::uint64_t bytes = 0;
  for (const NameRecord& record : store_.list("", kEntries)) bytes += record.logical_bytes;
  // Somewhat more than it must, so that the next put does not evict again.
  if (bytes > max_bytes_) evict(max_bytes_ - max_bytes_ / 10, false);
}

bool StoreTier::is_redundant(const Put& put, const std::optional<NameRecord>& stored) {
  const std::lock_guard lock(mutex_);
  return stored && !put.replace && !damaged_.contains(stored->name.text);
}

Puts StoreTier::commit_some(const Puts& puts, const Counts& counts) {
  std::unique_lock lock(mutex_);
  const std::vector<std::string> used = used_;
  const auto damaged = damaged_;
  lock.unlock();
  if (puts.empty() && counts.empty() && used.empty()) return {};

  Transaction transaction = store_.begin({}, Reuse::kVerified);
  std::map<std::string, DeltaBases> bases;
  std::vector<std::pair<const Put*, NameRecord>> written;
  Puts later;
  for (const auto& put : puts) {
    const Name name = name_of(put->item);
    if (is_redundant(*put, store_.find(name))) continue;
    const auto [cache, is_first] =
        bases.try_emplace(put->item.key.cache, store_, put->item.key.cache);
    // A base must be committed already, so a cache's first entry goes ahead of the others.
    if (cache->second.empty() && !is_first) {
      later.push_back(put);
      continue;
    }
    const MinHash min_hash = min_hash_of(put->item.entry.value);
    const Address node = put_entry(transaction, put->item, cache->second.most_similar(min_hash));
    written.emplace_back(put.get(), entry_record(put->item, node, min_hash));
  }
  const bool is_last = later.empty();
  const Address nothing =
      is_last && !counts.empty() ? transaction.put_node({"cache-counters"}) : Address{};

  try {
    transaction.commit([&](const FindName& find) {
      NameChanges changes;
      for (const auto& [name, saved_at_ns] : damaged) {
        const auto record = find({kEntries, name});
        if (record && record->saved_at_ns == saved_at_ns) changes.removed.push_back(record->name);
      }
      for (const std::string& name : used) {
        if (damaged.contains(name)) continue;
        if (auto record = find({kEntries, name})) changes.set.push_back(std::move(*record));
      }
      for (const auto& [put, record] : written) {
        if (is_redundant(*put, find(record.name))) throw LostRace();
        changes.set.push_back(record);
      }
      for (auto [cache, total] : is_last ? counts : Counts()) {
        if (const auto before = find(counters_record(cache, {}, {}).name))
          add(total, counters_in(*before));
        changes.set.push_back(counters_record(cache, total, nothing));
      }
      return changes;
    });
  } catch (const LostRace&) {
    return puts;
  }
  lock.lock();
  for (const std::string& name : used) std::erase(used_, name);
  for (const auto& [name, saved_at_ns] : damaged) damaged_.erase(name);
  return later;
}

EvictResult StoreTier::evict(std::uint64_t max_bytes, bool dry_run) const {
  constexpr std::size_t kMostInACommit = 10'000;
  std::vector<NameRecord> victims = store_.list("", kEntries);
  for (std::uint64_t kept = 0; max_bytes > 0 && !victims.empty(); victims.pop_back()) {
    kept += victims.back().logical_bytes;
    if (kept > max_bytes) break;
  }
  EvictResult result{victims.size()};
  for (const NameRecord& victim : victims) result.bytes += victim.logical_bytes;
  if (dry_run) return result;

  for (std::span rest(victims); !rest.empty();) {
    NameChanges changes;
    for (; !rest.empty() && changes.removed.size() < kMostInACommit; rest = rest.subspan(1)) {
      changes.removed.push_back(rest.front().name);
    }
    store_.begin().commit([&](const FindName& /*find*/) { return changes; });
  }
  result.freed_bytes = store_.gc({.only_for = kEntries}).freed_bytes;
  return result;
}

}  // namespace tensorcas::cache
