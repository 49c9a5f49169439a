#pragma once

// A cache of values under keys, such as compiled graphs. It lives in a store, beside any snapshots,
// and may have a remote store or server behind it. A hit returns exactly the bytes that were put,
// and a failure costs only a miss.
//
// Entries may be code, so whoever can write to a cache can run code on its readers.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tensorcas/cache_backend.h"
#include "tensorcas/store.h"

namespace tensorcas::cache {

struct Key {
  std::string cache{};  ///< Such as "fx-graph"; 1 to 64 bytes. Each has its own counters.
  std::string text{};   ///< At most 1,024 bytes.
  /// Lines of "what: value" that the artifact depends on. Under another context it is a miss.
  std::string context{};

  friend auto operator<=>(const Key&, const Key&) = default;
};

struct Entry {
  Bytes value{};
  /// The entries of one key live side by side if this differs.
  std::string variant{};
  double seconds = 0;  ///< What making it took, and so what a hit saves.
  /// Lines that say what the key was made from, for explain().
  std::string details{};
};

struct Item {
  Key key{};
  Entry entry{};
};

struct GetOptions {
  /// Sees the variants in turn, last used first, until it returns true.
  std::function<bool(const Entry&)> accept{};
  /// Looked under if the key's own context has nothing.
  std::optional<std::string> fallback_context{};
};

struct PutOptions {
  /// Otherwise a sound entry with this key and variant stays, so racing writers leave one copy.
  bool replace = true;
  /// Hold it in memory until the next flush, so that many entries share one pack and one commit.
  bool defer = false;
};

struct Counters {
  std::uint64_t hits = 0;
  std::uint64_t remote_hits = 0;  ///< Among the hits.
  std::uint64_t misses = 0;
  std::uint64_t puts = 0;
  std::uint64_t errors = 0;
  std::uint64_t hit_bytes = 0;
  std::uint64_t put_bytes = 0;
  double seconds_saved = 0;

  friend bool operator==(const Counters&, const Counters&) = default;
};

struct Stats {
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;  ///< Before compression.
  Counters counters{};      ///< Of every process that has used the store.
};

struct Listed {
  std::string cache{};
  std::string key{};
  std::string id{};  ///< Tells the contexts and variants of a key apart.
  std::uint64_t bytes = 0;
  double seconds = 0;
  std::int64_t made_at_ns = 0;
  std::int64_t used_at_ns = 0;
};

struct Explanation {
  /// The earlier entry that comes closest. Nothing if the cache had none.
  std::optional<Listed> nearest{};
  /// The lines of context and details that only it has, and those that only the wanted one has.
  std::vector<std::string> had{};
  std::vector<std::string> wanted{};

  /// A few lines for people.
  std::string text(const Key& key) const;
};

struct EvictResult {
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
  /// On disk. A store that holds more than the cache is left to its owner's next gc.
  std::uint64_t freed_bytes = 0;
};

struct Options {
  /// Past this size before compression, the least recently used entries go.
  std::uint64_t max_bytes = std::uint64_t{16} << 30;
  /// Asked after the store, which keeps its hits. It gets every put too.
  std::variant<std::monostate, Store, std::shared_ptr<Backend>> remote{};
  /// On a backend, also read or write the keys and values of stock PyTorch. Those have no context
  /// and no checksum, so read them only if all their writers have this kind of CPU.
  bool reads_stock = false;
  bool writes_stock = false;
  /// Gets the first failure of each tier. By default it goes to the standard error.
  std::function<void(const std::string&)> warn{};
};

/// Thread-safe, but must not be used across fork(). In get(), put() and flush(), a failure of a
/// tier is a miss, a counted error and one warning, and is never thrown.
class Cache {
 public:
  explicit Cache(Store store, Options options = {});
  Cache(Cache&&) noexcept;
  /// Flushes, except in a forked child.
  ~Cache();

  /// Every byte is checked.
  std::optional<Entry> get(const Key& key, const GetOptions& options = {});
  void put(Key key, Entry entry, const PutOptions& options = {});
  /// Commits deferred entries, the counters, and which entries were used.
  void flush();
  /// For what a caller finds wrong with an entry, or with making one.
  void count_error(const std::string& cache, const std::string& problem);

  /// Of this object alone, by cache.
  std::map<std::string, Counters> counters() const;

  // These flush first, concern the store alone, and throw its errors.
  std::map<std::string, Stats> stats();
  /// Least recently used first. An empty `cache` means all.
  std::vector<Listed> list(const std::string& cache = "");
  /// Nothing if it has been evicted since.
  std::optional<Item> read(const Listed& listed);
  /// Removes the least recently used entries until the rest have at most `max_bytes`.
  EvictResult evict(std::uint64_t max_bytes, bool dry_run = false);
  /// Why a lookup missed: how it differs from the entries that were made before it.
  Explanation explain(const Key& key, const std::string& details, std::int64_t at_ns = INT64_MAX);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Lines of context for this machine's CPU, as PyTorch is set to use it.
std::string host_context();

struct PassThrough {
  using Value = Bytes;
  static Bytes encode(const Bytes& value) { return value; }
  static Bytes decode(const Bytes& bytes) { return bytes; }
};

/// For a type such as nlohmann::json.
template <class Json>
struct JsonSerializer {
  using Value = Json;
  static Bytes encode(const Json& value) {
    const std::string text = value.dump();
    const ByteSpan bytes = std::as_bytes(std::span(text));
    return {bytes.begin(), bytes.end()};
  }
  static Json decode(const Bytes& bytes) {
    return Json::parse(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }
};

template <class Serializer>
void put(Cache& cache, Key key, const typename Serializer::Value& value) {
  cache.put(std::move(key), {Serializer::encode(value)});
}

/// An entry that does not decode is a miss and an error.
template <class Serializer>
std::optional<typename Serializer::Value> get(Cache& cache, const Key& key) {
  std::optional<typename Serializer::Value> value;
  cache.get(key, {[&](const Entry& entry) {
              try {
                value.emplace(Serializer::decode(entry.value));
              } catch (const std::exception& error) {
                cache.count_error(key.cache, error.what());
              }
              return value.has_value();
            }});
  return value;
}

}  // namespace tensorcas::cache
