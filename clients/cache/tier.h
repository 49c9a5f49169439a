#pragma once

// A tier is one place where a cache keeps entries. A lookup asks the local store first, and then
// the remote tiers in turn. Every tier is thread-safe, and throws an Error when it fails as a
// whole. Cache turns that into a miss.

#include "tensorcas/cache.h"

namespace tensorcas::cache {

struct Put {
  Item item;
  bool replace = true;
  bool is_from_remote = false;
};
using Puts = std::vector<std::shared_ptr<const Put>>;

/// Takes an entry, and returns whether the search is over.
using VisitEntry = std::function<bool(Entry)>;
/// Takes the reason why an entry was skipped.
using ReportDamage = std::function<void(const std::string& problem)>;

class Tier {
 public:
  virtual ~Tier() = default;
  virtual std::string location() const = 0;
  /// Visits the key's variants, last used first, and reports the damaged ones instead.
  virtual void search(const Key& key, const VisitEntry& visit, const ReportDamage& report) = 0;
  virtual void put(const Puts& puts) = 0;
};

/// Keeps all the variants of a key and context in one value.
std::unique_ptr<Tier> backend_tier(std::shared_ptr<Backend> backend);
/// With the keys and values of stock PyTorch.
std::unique_ptr<Tier> stock_tier(std::shared_ptr<Backend> backend, bool reads, bool writes);

/// The parsers of those two. They throw FormatError or CorruptError.
std::vector<Item> parse_variants(ByteSpan value);
Entry parse_stock_value(const std::string& cache, ByteSpan value);

}  // namespace tensorcas::cache
