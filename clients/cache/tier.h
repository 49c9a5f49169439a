#pragma once

#include "tensorcas/cache.h"

namespace tensorcas::cache {

struct Put {
  Item item;
  bool replace = true;
  bool is_from_remote = false;
};
using Puts = std::vector<std::shared_ptr<const Put>>;

/// Takes an entry, and returns whether the search is over.
using Offer = std::function<bool(Entry)>;
using Complain = std::function<void(const std::string& problem)>;

/// One place for entries. Thread-safe. It throws an Error when it fails as a whole.
class Tier {
 public:
  virtual ~Tier() = default;
  virtual std::string location() const = 0;
  /// Offers the key's sound variants, last used first, and complains of damaged ones.
  virtual void search(const Key& key, const Offer& offer, const Complain& complain) = 0;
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
