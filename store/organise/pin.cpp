// Sets and removes pins. store/index/pins.h is what enforces them.

#include "store/organise/selection.h"

namespace tensorcas {

std::vector<std::string> pin_names(const SharedContext& store, const std::string& name) {
  store->check_writable();
  const Selection selection(store, name);
  IndexedLog log = store->open_log();
  std::vector<std::string> names;
  log.commit([&] {
    names.clear();
    std::vector<Change> changes;
    for (NameRecord& record : selection.records(log)) {
      names.push_back(record.name.text);
      record.name.space = kPins;
      record.meta = "{}";
      const std::optional<NameRecord> pin = log.find(record.name);
      if (!pin || pin->address != record.address) changes.emplace_back(SetName{std::move(record)});
    }
    return changes;
  });
  return names;
}

std::vector<std::string> unpin_names(const SharedContext& store, const std::string& name) {
  store->check_writable();
  const Selection selection(store, name);
  IndexedLog log = store->open_log();
  std::vector<std::string> names;
  log.commit([&] {
    names.clear();
    // If the record that saved a snapshot is lost, a repair can leave its pin alone.
    const bool is_left_over = log.find({kPins, name}) && !log.find({kSnapshots, name});
    if (is_left_over) names.push_back(name);
    for (const NameRecord& record :
         is_left_over ? std::vector<NameRecord>() : selection.records(log)) {
      if (log.find({kPins, record.name.text})) names.push_back(record.name.text);
    }
    std::vector<Change> changes;
    for (const std::string& each : names) changes.emplace_back(RemoveName{{kPins, each}});
    return changes;
  });
  return names;
}

}  // namespace tensorcas
