#pragma once

// Stores a cache entry as objects, and reads it back. An entry is one node with three storages: the
// value, the context and the details. Reading checks every byte, and throws CorruptError for
// damage.

#include "tensorcas/cache.h"

namespace tensorcas::cache {

/// Returns its node. `like` is the node of an entry to store the differences from.
Address put_entry(Transaction& transaction, const Item& item, const std::optional<Node>& like);

enum class Parts { kValue, kDescription, kAll };

/// Nothing if the name has been evicted. The description is the context and the details.
std::optional<Item> read_entry(Reader& reader, const Name& name, Parts parts);

}  // namespace tensorcas::cache
