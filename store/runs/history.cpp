#include "store/runs/history.h"

#include <algorithm>
#include <set>

#include "tensorcas/store.h"

namespace tensorcas {
namespace {

/// An import leaves such a snapshot for the folder of a whole run.
bool holds_checkpoints(NameIndex names, const std::string& name) {
  const auto is_one = [&](const NameRecord& below) {
    const RunPlace place = place_of(below.name.text);
    return place.is_named_like_a_checkpoint && place.checkpoint.size() > name.size();
  };
  return names.latest({kSnapshots, name + '/'}, is_one).has_value();
}

}  // namespace

std::optional<std::string> latest_checkpoint(NameIndex names, const std::string& prefix) {
  const auto newest = names.latest({kSnapshots, prefix}, [&](const NameRecord& record) {
    return covers(prefix, record.name.text) && !holds_checkpoints(names, record.name.text);
  });
  if (!newest) return std::nullopt;
  std::string checkpoint = place_of(newest->name.text).checkpoint;
  return checkpoint.size() >= prefix.size() ? checkpoint : newest->name.text;
}

std::optional<NameRecord> default_parent(NameIndex names, const std::string& name) {
  const RunPlace place = place_of(name);
  const std::string member = name.substr(place.checkpoint.size());
  // The first checkpoint of a run must not have to look at every other name.
  std::size_t patience = member.empty() ? 64 : 4096;
  std::optional<NameRecord> found;
  names.visit_newest_first({kSnapshots, place.folder()}, [&](const NameRecord& record) {
    if (record.name.text.ends_with(member)) {
      const RunPlace other = place_of(record.name.text);
      if (other.run == place.run && other.checkpoint + member == record.name.text) found = record;
    }
    return !found && --patience > 0;
  });
  // For "run/best", any checkpoint that came since is nearer than the last best one.
  return found && (place.step || !member.empty()) ? found : names.latest_beside({kSnapshots, name});
}

std::vector<NameRecord> members_of(NameIndex names, const std::string& checkpoint) {
  std::vector<NameRecord> members = names.starting_with({kSnapshots, checkpoint + '/'});
  const auto belongs = [&](const NameRecord& record) {
    return place_of(record.name.text).checkpoint == checkpoint;
  };
  if (!std::ranges::all_of(members, belongs)) members.clear();
  return members;
}

std::vector<NameRecord> later_checkpoints(NameIndex names, const std::string& name,
                                          const std::function<bool(const NameRecord&)>& is_later) {
  const RunPlace place = place_of(name);
  std::set<std::string> seen;
  std::vector<NameRecord> later;
  names.visit_newest_first({kSnapshots, place.folder()}, [&](const NameRecord& record) {
    const RunPlace other = place_of(record.name.text);
    if (other.folder() != place.folder() || !seen.insert(other.checkpoint).second) return true;
    if (other.checkpoint == place.checkpoint || !is_later(record)) return false;
    later.push_back(record);
    return true;
  });
  std::ranges::reverse(later);
  return later;
}

}  // namespace tensorcas
