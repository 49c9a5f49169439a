#include "tensorcas/cache.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <ranges>
#include <set>

#include "clients/cache/entry_node.h"
#include "clients/cache/explain.h"
#include "clients/cache/item.h"
#include "clients/cache/percent.h"
#include "clients/cache/records.h"
#include "clients/cache/store_tier.h"

namespace tensorcas::cache {
namespace {

std::vector<std::unique_ptr<Tier>> remote_tiers(const Options& options) {
  std::vector<std::unique_ptr<Tier>> tiers;
  if (const auto* store = std::get_if<Store>(&options.remote)) {
    tiers.push_back(std::make_unique<StoreTier>(*store, UINT64_MAX));  // Its owner evicts.
  } else if (const auto* backend = std::get_if<std::shared_ptr<Backend>>(&options.remote);
             backend != nullptr && *backend) {
    tiers.push_back(backend_tier(*backend));
    tiers.push_back(stock_tier(*backend, options.reads_stock, options.writes_stock));
  }
  return tiers;
}

}  // namespace

class Cache::Impl {
 public:
  Impl(Store store, Options options)
      : local_(std::move(store), options.max_bytes),
        remotes_(remote_tiers(options)),
        warn_(std::move(options.warn)) {}

  std::optional<Entry> get(const Key& key, const GetOptions& options) {
    check_key(key);
    std::optional<Entry> found;
    const VisitEntry visit = [&](Entry entry) {
      if (!options.accept || options.accept(entry)) found = std::move(entry);
      return found.has_value();
    };
    const Puts waiting = pending();
    for (const auto& put : waiting | std::views::reverse) {
      if (put->item.key == key && visit(put->item.entry)) break;
    }
    if (!found) search(local_, key, visit);
    if (!found && options.fallback_context)
      search(local_, {key.cache, key.text, *options.fallback_context}, visit);

    const bool is_local = found.has_value();
    for (const auto& tier : remotes_) {
      if (!found) search(*tier, key, visit);
    }
    if (found && !is_local)
      enqueue({{key, *found}, /*replace=*/true, /*is_from_remote=*/true}, /*defer=*/true);
    count(key.cache, found ? Counters{.hits = 1,
                                      .remote_hits = is_local ? 0U : 1U,
                                      .hit_bytes = found->value.size(),
                                      .seconds_saved = found->seconds}
                           : Counters{.misses = 1});
    return found;
  }

  void put(Item item, const PutOptions& options) {
    check_key(item.key);
    if (!std::isfinite(item.entry.seconds))
      throw InvalidArgumentError("an entry's seconds must be a finite number");
    count(item.key.cache, {.puts = 1, .put_bytes = item.entry.value.size()});
    enqueue({std::move(item), options.replace}, options.defer);
  }

  void flush() {
    std::unique_lock turn(flush_mutex_);
    const Puts puts = pending();
    Puts ours = puts;
    std::erase_if(ours, [](const auto& put) { return put->is_from_remote; });
    for (const auto& tier : remotes_) attempt(*tier, caches_of(ours), [&] { tier->put(ours); });

    std::unique_lock lock(mutex_);
    const StoreTier::Counts counts = std::exchange(unsaved_, {});
    lock.unlock();
    const bool is_saved = attempt(local_, caches_of(puts), [&] { local_.commit(puts, counts); });
    lock.lock();
    for (const auto& [cache, counters] : counts) {
      if (!is_saved) add(unsaved_[cache], counters);
    }
    pending_.erase(pending_.begin(), pending_.begin() + std::ssize(puts));
  }

  void count_error(const std::string& cache, const std::string& where, const std::string& problem) {
    count(cache, {.errors = 1});
    std::unique_lock lock(mutex_);
    if (!warned_of_.insert(where).second) return;
    lock.unlock();
    const std::string message =
        "the cache at " + where +
        " failed, and such failures now count as misses without another warning: " + problem;
    warn_ ? warn_(message) : void(std::fprintf(stderr, "tensorcas: %s\n", message.c_str()));
  }

  StoreTier::Counts counters() const {
    const std::lock_guard lock(mutex_);
    return counters_;
  }

  StoreTier& flushed() {
    flush();
    return local_;
  }
  const Store& store() const { return local_.store(); }
  bool is_inherited() const { return getpid() != owner_; }

 private:
  static std::set<std::string> caches_of(const Puts& puts) {
    std::set<std::string> caches;
    for (const auto& put : puts) caches.insert(put->item.key.cache);
    return caches;
  }

  Puts pending() const {
    const std::lock_guard lock(mutex_);
    return pending_;
  }

  void enqueue(Put put, bool defer) {
    constexpr std::size_t kMostPendingBytes = std::size_t{32} << 20;
    constexpr std::size_t kMostPendingPuts = 1000;
    std::unique_lock lock(mutex_);
    pending_.push_back(std::make_shared<const Put>(std::move(put)));
    std::size_t bytes = 0;
    for (const auto& each : pending_) bytes += each->item.entry.value.size();
    const bool is_full = bytes > kMostPendingBytes || pending_.size() >= kMostPendingPuts;
    lock.unlock();
    if (!defer || is_full) flush();
  }

  void count(const std::string& cache, const Counters& more) {
    const std::lock_guard lock(mutex_);
    add(counters_[cache], more);
    add(unsaved_[cache], more);
  }

  void search(Tier& tier, const Key& key, const VisitEntry& visit) {
    const ReportDamage report = [&](const std::string& problem) {
      count_error(key.cache, tier.location(), problem);
    };
    attempt(tier, {key.cache}, [&] { tier.search(key, visit, report); });
  }

  /// A failure counts against each of the caches.
  bool attempt(const Tier& tier, const std::set<std::string>& caches,
               const std::function<void()>& action) {
    try {
      if (!is_paused(tier)) {
        action();
        return true;
      }
      for (const std::string& cache : caches) count_error(cache, tier.location(), "it is paused");
    } catch (const Error& error) {
      const auto* failure = dynamic_cast<const IoError*>(&error);
      // Redis pauses itself.
      const bool is_store = dynamic_cast<const StoreTier*>(&tier) != nullptr;
      if (is_store && failure != nullptr && failure->code() == ETIMEDOUT) pause(tier);
      for (const std::string& cache : caches) count_error(cache, tier.location(), error.what());
    }
    return false;
  }

  /// Waiting for an absent server at each look-up would cost more than the compile.
  void pause(const Tier& tier) {
    const std::lock_guard lock(mutex_);
    paused_until_[&tier] = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  }
  bool is_paused(const Tier& tier) {
    const std::lock_guard lock(mutex_);
    return std::chrono::steady_clock::now() < paused_until_[&tier];
  }

  pid_t owner_ = getpid();
  StoreTier local_;
  std::vector<std::unique_ptr<Tier>> remotes_;
  std::function<void(const std::string&)> warn_;

  std::mutex flush_mutex_;
  mutable std::mutex mutex_;
  Puts pending_;
  StoreTier::Counts counters_;
  StoreTier::Counts unsaved_;
  std::set<std::string> warned_of_;
  std::map<const Tier*, std::chrono::steady_clock::time_point> paused_until_;
};

Cache::Cache(Store store, Options options)
    : impl_(std::make_unique<Impl>(std::move(store), std::move(options))) {}
Cache::Cache(Cache&&) noexcept = default;

Cache::~Cache() {
  try {
    if (impl_ && !impl_->is_inherited()) impl_->flush();
  } catch (const std::exception&) {
    // It is only a cache.
  }
}

std::optional<Entry> Cache::get(const Key& key, const GetOptions& options) {
  return impl_->get(key, options);
}

void Cache::put(Key key, Entry entry, const PutOptions& options) {
  impl_->put({std::move(key), std::move(entry)}, options);
}

void Cache::flush() { impl_->flush(); }

void Cache::count_error(const std::string& cache, const std::string& problem) {
  check_key({cache});
  impl_->count_error(cache, impl_->store().location(), problem);
}

std::map<std::string, Counters> Cache::counters() const { return impl_->counters(); }

std::map<std::string, Stats> Cache::stats() {
  std::map<std::string, Stats> stats;
  for (const Listed& listed : list()) {
    ++stats[listed.cache].entries;
    stats[listed.cache].bytes += listed.bytes;
  }
  for (const NameRecord& record : impl_->store().list("", kCounters)) {
    stats[percent_decoded(record.name.text)].counters = counters_in(record);
  }
  return stats;
}

std::vector<Listed> Cache::list(const std::string& cache) {
  std::vector<Listed> all;
  for (const NameRecord& record :
       impl_->flushed().store().list(cache.empty() ? "" : prefix_of(cache), kEntries)) {
    all.push_back(listing_of(record));
  }
  return all;
}

std::optional<Item> Cache::read(const Listed& listed) {
  Reader reader = impl_->flushed().store().reader();
  return read_entry(reader, name_of(listed), Parts::kAll);
}

EvictResult Cache::evict(std::uint64_t max_bytes, bool dry_run) {
  return impl_->flushed().evict(max_bytes, dry_run);
}

Explanation Cache::explain(const Key& key, const std::string& details, std::int64_t at_ns) {
  return explain_miss(impl_->flushed().store(), key, details, at_ns);
}

}  // namespace tensorcas::cache
