#pragma once

// An item is a cache entry together with its key. These functions check keys, and convert items to
// and from the forms in which they leave a store.

#include "clients/cache/stock.h"
#include "tensorcas/bundle.h"

namespace tensorcas::cache {

inline constexpr const char* kItemType = "tensorcas";

/// Throws InvalidArgumentError past the limits of a key.
void check_key(const Key& key);

/// 2 * `bytes` hexadecimal digits.
std::string short_hash(ByteSpan content, std::size_t bytes);

/// An entry with its key and context, to travel in a bundle.
Artifact to_artifact(const Item& item);
Item to_item(const Artifact& artifact);

/// Stock PyTorch keeps what would be the variant within the pickle. So this makes one up that
/// starts with '#', which tells a reader to look there.
Entry stock_entry(const StockCache& cache, Bytes value, double seconds = 0);

}  // namespace tensorcas::cache
