// Bundles into and out of a cache.
#include "clients/cache/item.h"

namespace tensorcas::cache {
namespace {

/// Before the type, in the name of a cache that only keeps artifacts for export.
constexpr std::string_view kKept = "bundle:";

Item imported(const Artifact& artifact, const std::string& host) {
  if (artifact.type == kItemType) return to_item(artifact);
  if (const StockCache* stock = find_stock(&StockCache::bundle_type, artifact.type)) {
    return {{std::string(stock->ours), artifact.key, host}, stock_entry(*stock, artifact.content)};
  }
  return {{std::string(kKept) + artifact.type, artifact.key, host},
          {artifact.content, short_hash(artifact.content, 8)}};
}

std::string bundle_type_of(const std::string& cache) {
  if (cache.starts_with(kKept)) return cache.substr(kKept.size());
  const StockCache* stock = find_stock(&StockCache::ours, cache);
  return std::string(stock != nullptr ? stock->bundle_type : "");
}

}  // namespace

void import_bundle(Cache& cache, const Bundle& bundle) {
  const auto errors = [&] {
    std::uint64_t count = 0;
    for (const auto& [name, counters] : cache.counters()) count += counters.errors;
    return count;
  };
  const std::string host = host_context();
  std::vector<Item> items;
  for (const Artifact& artifact : bundle.artifacts())
    check_key(items.emplace_back(imported(artifact, host)).key);

  const std::uint64_t before = errors();
  for (Item& item : items) cache.put(std::move(item.key), std::move(item.entry), {.defer = true});
  cache.flush();
  if (errors() != before)
    throw Error(
        "not all of the bundle was stored; mend what the warning names, and import it again");
}

Bundle export_bundle(Cache& cache, BundleFor reader) {
  const std::string host = host_context();
  Bundle bundle;
  for (const Listed& listed : cache.list()) {
    const std::string type = bundle_type_of(listed.cache);
    if (reader == BundleFor::kStock && type.empty()) continue;
    std::optional<Item> item = cache.read(listed);
    if (!item) continue;
    const std::string& context = item->key.context;
    if (reader == BundleFor::kTensorcas) {
      bundle.add(to_artifact(*item));
    } else if (context.find(host) != std::string::npos ||
               context.find("cpu: ") == std::string::npos) {
      bundle.add({type, item->key.text, std::move(item->entry.value)});
    }
  }
  return bundle;
}

}  // namespace tensorcas::cache
