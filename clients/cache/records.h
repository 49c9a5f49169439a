#pragma once

// Maps cache entries and counters to the store's names and their meta, and back. A listing
// therefore needs no stored object. docs/format.md describes the names.

#include "clients/cache/min_hash.h"
#include "tensorcas/cache.h"

namespace tensorcas::cache {

/// Also the start of the client's other namespaces.
inline constexpr const char* kEntries = "cache";
inline constexpr const char* kCounters = "cache-counters";

/// What the names of a cache's entries start with, those of one key's, and those of one context's.
std::string prefix_of(const std::string& cache);
std::string prefix_of(const std::string& cache, const std::string& key);
std::string prefix_of(const Key& key);
Name name_of(const Item& item);
Name name_of(const Listed& listed);

NameRecord entry_record(const Item& item, const Address& node, const MinHash& min_hash);
Listed listing_of(const NameRecord& record);
MinHash min_hash_in(const NameRecord& record);

NameRecord counters_record(const std::string& cache, const Counters& counters, const Address& node);
Counters counters_in(const NameRecord& record);
void add(Counters& total, const Counters& more);

}  // namespace tensorcas::cache
