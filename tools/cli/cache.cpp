#include "tools/cli/cache.h"

#include <algorithm>

#include "tensorcas/bundle.h"
#include "tensorcas/display.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"

namespace tensorcas::cli {
namespace {

using cache::Cache;
using cache::Listed;

void print_bundle(const char* verb, const cache::Bundle& bundle, Style style) {
  std::map<std::string, std::vector<std::string>> keys;
  for (const cache::Artifact& artifact : bundle.artifacts())
    keys[artifact.type].push_back(artifact.key);
  if (style == Style::kJson) return print({{"artifacts", keys}});
  for (const auto& [type, some] : keys)
    fmt::print("{} {} of type {}\n", verb, some.size(), escape(type));
  if (keys.empty()) fmt::print("{} an empty bundle\n", verb);
}

void print_standalone(const char* verb, const std::string& name, Style style) {
  style == Style::kJson ? print({{"standalone", name}}) : fmt::print("{} {}\n", verb, escape(name));
}

}  // namespace

void cache_stats(const Store& store, Style style) {
  Json all = Json::object();
  Rows rows = {{"CACHE", "ENTRIES", "SIZE", "HITS", "REMOTE", "MISSES", "PUTS", "ERRORS", "READ",
                "WRITTEN", "SAVED"}};
  for (const auto& [name, stats] : Cache(store).stats()) {
    const auto& [hits, remote_hits, misses, puts, errors, hit_bytes, put_bytes, saved] =
        stats.counters;
    all[name] = {{"entries", stats.entries},   {"bytes", stats.bytes},   {"hits", hits},
                 {"remote_hits", remote_hits}, {"misses", misses},       {"puts", puts},
                 {"errors", errors},           {"hit_bytes", hit_bytes}, {"put_bytes", put_bytes},
                 {"seconds_saved", saved}};
    auto& row = rows.emplace_back(
        std::vector{escape(name), std::to_string(stats.entries), format_size(stats.bytes)});
    for (const std::uint64_t count : {hits, remote_hits, misses, puts, errors})
      row.push_back(std::to_string(count));
    row.insert(row.end(),
               {format_size(hit_bytes), format_size(put_bytes), fmt::format("{:.1f} s", saved)});
  }
  style == Style::kJson ? print(all) : print_table(rows, "lrrrrrrrrrr");
}

void cache_list(const Store& store, const std::string& cache, Style style) {
  std::vector<Listed> entries = Cache(store).list(cache);
  if (cache.empty() || cache == "standalone") {
    for (const NameRecord& record : store.list("", cache::kStandalones)) {
      entries.push_back({"standalone", record.name.text, "", record.logical_bytes, 0,
                         record.saved_at_ns, record.saved_at_ns});
    }
  }
  Json all = Json::array();
  Rows rows = {{"CACHE", "KEY", "SIZE", "TOOK", "USED"}};
  for (const Listed& each : entries) {
    all.push_back({{"cache", each.cache},
                   {"key", each.key},
                   {"id", each.id},
                   {"bytes", each.bytes},
                   {"seconds", each.seconds},
                   {"made_at", format_time(each.made_at_ns)},
                   {"used_at", format_time(each.used_at_ns)}});
    rows.push_back({escape(each.cache), escape(each.key), format_size(each.bytes),
                    fmt::format("{:.1f} s", each.seconds), format_time(each.used_at_ns)});
  }
  style == Style::kJson ? print(all) : print_table(rows, "llrrl");
}

void cache_why(const Store& store, const std::string& key, Style style) {
  Cache cache(store);
  std::vector<Listed> entries = cache.list(key.empty() ? "fx-graph" : "");
  std::erase_if(entries, [&](const Listed& each) { return !each.key.starts_with(key); });
  const auto last = std::ranges::max_element(entries, {}, &Listed::made_at_ns);
  const auto item = entries.empty() ? std::nullopt : cache.read(*last);
  if (!item) {
    throw NotFoundError(
        (key.empty() ? "the cache has no graph" : "no key starts with " + quote(key)) +
        "; a miss can be explained once its result is stored");
  }
  const cache::Explanation why = cache.explain(item->key, item->entry.details, last->made_at_ns);
  if (style == Style::kText) return fmt::print("{}", why.text(item->key));
  print({{"cache", last->cache},
         {"key", last->key},
         {"nearest", why.nearest ? Json(why.nearest->key) : Json()},
         {"had", why.had},
         {"wanted", why.wanted}});
}

void cache_evict(const Store& store, std::uint64_t max_bytes, bool dry_run, Style style) {
  const auto [entries, bytes, freed_bytes] = Cache(store).evict(max_bytes, dry_run);
  if (style == Style::kJson)
    return print({{"dry_run", dry_run},
                  {"entries", entries},
                  {"bytes", bytes},
                  {"freed_bytes", freed_bytes}});
  fmt::print("{} {} entries of {}\n", dry_run ? "would evict" : "evicted", entries,
             format_size(bytes));
  if (dry_run || entries == 0) return;
  fmt::print("{}\n", freed_bytes > 0 ? "freed " + format_size(freed_bytes) + " of disk"
                                     : "run tensorcas gc to free their space");
}

void cache_remove(const Store& store, const std::string& name, bool dry_run, Style style) {
  dry_run ? void(store.reader().resolve({cache::kStandalones, name}))
          : store.remove(name, cache::kStandalones);
  print_standalone(dry_run ? "would remove" : "removed", name, style);
}

void cache_import(const Store& store, const std::string& path, const std::string& name,
                  Style style) {
  try {
    if (cache::is_standalone(path)) {
      save_standalone(store, name, cache::read_standalone(path));
      return print_standalone("imported", name, style);
    }
    const auto bundle = cache::Bundle::parse(cache::read_blob(path));
    Cache cache(store, {.max_bytes = UINT64_MAX});
    import_bundle(cache, bundle);
    print_bundle("imported", bundle, style);
  } catch (Error& error) {
    error.add_context("cannot import " + quote(path));
    throw;
  }
}

void cache_export(const Store& store, const std::string& path, const CacheExport& what,
                  Style style) {
  if (!what.name.empty()) {
    const cache::Standalone artifact = cache::load_standalone(store, what.name);
    what.unpacked ? write_unpacked(artifact, path)
                  : cache::write_blob(artifact.serialize(), path, what.overwrite);
    return print_standalone("exported", what.name, style);
  }
  Cache cache(store);
  const cache::Bundle bundle = export_bundle(
      cache, what.everything ? cache::BundleFor::kTensorcas : cache::BundleFor::kStock);
  cache::write_blob(bundle.serialize(), path, what.overwrite);
  print_bundle("exported", bundle, style);
}

}  // namespace tensorcas::cli
