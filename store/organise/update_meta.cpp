// Adds values to the meta of a snapshot or a checkpoint, which stays where it is in its run.

#include "store/format/meta.h"
#include "store/organise/organise.h"
#include "store/organise/places.h"
#include "store/runs/history.h"
#include "support/json.h"

namespace tensorcas {
namespace {

/// Of a checkpoint's snapshots: the one that info() shows for it, and any other with an old value
/// that would hide a new one from best() and prune(). Oldest first.
std::vector<NameRecord> holders_of_meta(const std::vector<NameRecord>& snapshots,
                                        const std::string& name, const Json& changes) {
  const std::optional<std::string> weights = weights_among(snapshots, name);
  std::vector<NameRecord> holders;
  for (const NameRecord& record : snapshots) {
    const auto has = [&](const auto& item) {
      return meta_number(record.meta, item.first).has_value();
    };
    if (record.name.text == name || record.name.text == weights ||
        std::ranges::any_of(changes.get_ref<const Json::object_t&>(), has))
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
  const Json items = parse_small_json(changes);
  IndexedLog log = store.open_log();
  log.commit([&]() -> std::vector<Change> {
    std::vector<NameRecord> snapshots =
        log.query([&](Index& index) { return snapshots_of(index.names(), name); });
    if (snapshots.empty()) snapshots.push_back(log.resolve({kSnapshots, name}));
    std::vector<PlacedRecord> updated;
    for (NameRecord& record : holders_of_meta(snapshots, name, items)) {
      const std::string before = std::exchange(record.meta, merged_meta(record.meta, changes));
      if (record.meta != before) updated.push_back({record, record.name});
    }
    if (updated.empty()) return {};
    // A name keeps its place if it keeps its time, and its record sets no other.
    if (updated.size() == 1) return {SetName{updated.front().record}};
    return log.query([&](Index& index) { return set_in_place(index.names(), updated); });
  });
}

}  // namespace tensorcas
