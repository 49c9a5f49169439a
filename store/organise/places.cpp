#include "store/organise/places.h"

#include <map>

#include "store/runs/history.h"
#include "tensorcas/store.h"

namespace tensorcas {
namespace {

/// The snapshots that must be set again after a name that goes into this folder, at this place.
std::vector<NameRecord> displaced_by(NameIndex names, const std::string& folder,
                                     const Name& place) {
  std::vector<NameRecord> later;
  names.visit_newest_first({kSnapshots, folder}, [&](const NameRecord& record) {
    if (names.is_older(record.name, place)) return false;
    if (place_of(record.name.text).folder() == folder) later.push_back(record);
    return true;
  });
  for (std::size_t end = 0; end <= folder.size(); ++end) {
    if (end > 0 && folder[end - 1] != '/') continue;
    const std::optional<std::string> latest = latest_checkpoint(names, folder.substr(0, end));
    if (!latest) continue;
    for (NameRecord& record : snapshots_of(names, *latest)) {
      if (!names.is_older(record.name, place)) later.push_back(std::move(record));
    }
  }
  return later;
}

}  // namespace

std::vector<Change> set_in_place(NameIndex names, std::vector<PlacedRecord> records,
                                 const std::set<std::string>& leaving) {
  std::set<std::string> settled = leaving;
  std::map<std::string, Name> oldest_places;
  for (const auto& [record, place] : records) {
    settled.insert(record.name.text);
    oldest_places.try_emplace(place_of(record.name.text).folder(), place);
  }
  for (const auto& [folder, place] : oldest_places) {
    for (const NameRecord& record : displaced_by(names, folder, place)) {
      if (settled.insert(record.name.text).second) records.push_back({record, record.name});
    }
  }
  std::ranges::stable_sort(records, [&](const PlacedRecord& a, const PlacedRecord& b) {
    return names.is_older(a.place, b.place);
  });
  std::vector<Change> changes;
  for (PlacedRecord& each : records) changes.emplace_back(SetName{std::move(each.record)});
  return changes;
}

}  // namespace tensorcas
