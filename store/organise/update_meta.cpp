// Adds values to the meta of a snapshot or a checkpoint, which stays where it is in its run.

#include "store/format/meta.h"
#include "store/organise/organise.h"
#include "store/organise/places.h"
#include "store/runs/history.h"
#include "support/json.h"

namespace tensorcas {
namespace {

struct MetaItem {
  std::string key;
  std::string text;  ///< The key and the value, as they were written.
};

/// Cuts a valid meta at its top-level commas. Parsing the values and printing them again would
/// round an integer of more than 64 bits, such as a generator's seed.
std::vector<MetaItem> items_of_meta(const std::string& meta) {
  std::vector<MetaItem> items;
  std::size_t begin = meta.find('{') + 1;
  bool is_in_string = false;
  for (std::size_t i = begin, depth = 1; depth > 0; ++i) {
    const char letter = meta[i];
    if (letter == '\\') ++i;
    if (letter == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (letter == '[' || letter == '{') ++depth;
    if (letter == ']' || letter == '}') --depth;
    if (depth > 1 || (depth == 1 && letter != ',')) continue;
    std::string text = meta.substr(begin, i - begin);
    begin = i + 1;
    const Json item = Json::parse('{' + text + '}');
    if (!item.empty()) items.push_back({item.begin().key(), std::move(text)});
  }
  return items;
}

std::string merged_meta(const std::string& meta, std::span<const MetaItem> changes) {
  check_meta(meta);
  std::vector<MetaItem> items = items_of_meta(meta);
  for (const MetaItem& change : changes) {
    if (std::ranges::count(items, change.key, &MetaItem::key) == 0) items.push_back(change);
    std::ranges::replace(items, change.key, change, &MetaItem::key);
  }
  std::string merged;
  for (const MetaItem& item : items) merged += (merged.empty() ? "" : ",") + item.text;
  merged = '{' + merged + '}';
  check_meta(merged);
  return merged;
}

/// Of a checkpoint's snapshots: the one that info() shows for it, and any other with an old value
/// that would hide a new one from best() and prune(). Oldest first.
std::vector<NameRecord> holders_of_meta(const std::vector<NameRecord>& snapshots,
                                        const std::string& name,
                                        std::span<const MetaItem> changes) {
  const std::optional<std::string> weights = weights_among(snapshots, name);
  std::vector<NameRecord> holders;
  for (const NameRecord& record : snapshots) {
    const auto has = [&](const MetaItem& item) {
      return meta_number(record.meta, item.key).has_value();
    };
    if (record.name.text == name || record.name.text == weights ||
        std::ranges::any_of(changes, has))
      holders.insert(holders.begin(), record);
  }
  if (holders.empty()) holders.push_back(snapshots.front());
  return holders;
}

}  // namespace

void update_meta_of(const StoreContext& store, const std::string& name,
                    const std::string& changes) {
  store.check_writable();
  check_meta(changes);
  const std::vector<MetaItem> items = items_of_meta(changes);
  IndexedLog log = store.open_log();
  log.commit([&]() -> std::vector<Change> {
    std::vector<NameRecord> snapshots =
        log.query([&](Index& index) { return snapshots_of(index.names(), name); });
    if (snapshots.empty()) snapshots.push_back(log.resolve({kSnapshots, name}));
    std::vector<PlacedRecord> updated;
    for (NameRecord& record : holders_of_meta(snapshots, name, items)) {
      const std::string before = std::exchange(record.meta, merged_meta(record.meta, items));
      if (record.meta != before) updated.push_back({record, record.name});
    }
    if (updated.empty()) return {};
    // A name keeps its place if it keeps its time, and its record sets no other.
    if (updated.size() == 1) return {SetName{updated.front().record}};
    return log.query([&](Index& index) { return set_in_place(index.names(), updated); });
  });
}

}  // namespace tensorcas
