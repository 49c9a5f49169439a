// What the verbs of `tensorcas cache STORE` do.
#pragma once

#include "tools/cli/commands.h"

namespace tensorcas::cli {

void cache_stats(const Store& store, Style style);
void cache_list(const Store& store, const std::string& cache, Style style);
/// Of the entry that was made last among those whose key starts with `key`.
void cache_why(const Store& store, const std::string& key, Style style);
void cache_evict(const Store& store, std::uint64_t max_bytes, bool dry_run, Style style);
void cache_remove(const Store& store, const std::string& name, bool dry_run, Style style);

/// A bundle, or a standalone artifact, which gets the name.
void cache_import(const Store& store, const std::string& path, const std::string& name,
                  Style style);

struct CacheExport {
  std::string name{};  ///< Of a standalone artifact. Otherwise it writes a bundle.
  bool unpacked = false;
  bool everything = false;
  bool overwrite = false;
};
void cache_export(const Store& store, const std::string& path, const CacheExport& what,
                  Style style);

}  // namespace tensorcas::cli
