#include "store/index/pins.h"

#include <map>

#include "tensorcas/display.h"

namespace tensorcas {

std::vector<Change> respecting_pins(std::vector<Change> changes, IndexedLog& log) {
  std::map<std::string, std::optional<Address>> outcomes;  // Nothing for a name that goes.
  for (const Change& change : changes) {
    const auto* set = std::get_if<SetName>(&change);
    const auto* remove = std::get_if<RemoveName>(&change);
    if (set != nullptr && set->record.name.space == kSnapshots)
      outcomes[set->record.name.text] = set->record.address;
    if (remove != nullptr && remove->name.space == kSnapshots) outcomes[remove->name.text].reset();
  }
  for (const Change& change : changes) {
    const auto* remove = std::get_if<RemoveName>(&change);
    if (remove != nullptr && remove->name.space == kPins) outcomes.erase(remove->name.text);
  }
  if (outcomes.empty()) return changes;

  const auto passed = log.query([&](Index& index) {
    return std::ranges::find_if(outcomes, [&](const auto& outcome) {
      const std::optional<NameRecord> pin = index.find_name({kPins, outcome.first});
      return pin && pin->address != outcome.second;
    });
  });
  if (passed == outcomes.end()) return changes;
  throw InvalidArgumentError(quote(passed->first) + " is pinned, so it was not " +
                             (passed->second ? "replaced; use another name, or" : "removed;") +
                             " unpin it first");
}

}  // namespace tensorcas
