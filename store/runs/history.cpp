#include "store/runs/history.h"

#include <algorithm>
#include <map>
#include <set>

#include "tensorcas/display.h"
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

std::vector<NameRecord> names_under(NameIndex names, const Name& prefix) {
  std::vector<NameRecord> records = names.starting_with(prefix);
  std::erase_if(records, [&](const NameRecord& each) {
    return prefix.space == kSnapshots && !covers(prefix.text, each.name.text);
  });
  return records;
}

std::optional<std::string> latest_checkpoint(NameIndex names, const std::string& prefix) {
  std::map<std::string, std::string> placed_by;
  std::string answer;
  const auto newest = names.latest({kSnapshots, prefix}, [&](const NameRecord& record) {
    const std::string& name = answer = record.name.text;
    if (!covers(prefix, name) || holds_checkpoints(names, name)) return false;
    const std::string checkpoint = place_of(name).checkpoint;
    if (checkpoint.size() < prefix.size()) return true;
    const auto [placing, is_new] = placed_by.try_emplace(checkpoint);
    if (is_new) {
      const std::vector<NameRecord> snapshots = snapshots_of(names, checkpoint);
      placing->second = placing_snapshot(snapshots)->name.text;
    }
    const bool places_it = placing->second == name;
    answer = checkpoint;
    return places_it;
  });
  return newest ? std::optional(answer) : std::nullopt;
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

std::vector<NameRecord> snapshots_of(NameIndex names, const std::string& checkpoint) {
  std::vector<NameRecord> snapshots = names.starting_with({kSnapshots, checkpoint + '/'});
  std::erase_if(snapshots, [&](const NameRecord& record) {
    return place_of(record.name.text).checkpoint != checkpoint;
  });
  if (std::optional<NameRecord> own = names.find({kSnapshots, checkpoint})) {
    const auto is_older = [&](const NameRecord& each) {
      return names.is_older(each.name, own->name);
    };
    snapshots.insert(std::ranges::find_if(snapshots, is_older), std::move(*own));
  }
  return snapshots;
}

std::optional<NameRecord> newest_snapshot_of(NameIndex names, const std::string& checkpoint) {
  const auto member = names.latest({kSnapshots, checkpoint + '/'}, [&](const NameRecord& each) {
    return place_of(each.name.text).checkpoint == checkpoint;
  });
  const auto own = names.find({kSnapshots, checkpoint});
  return member && (!own || names.is_older(own->name, member->name)) ? member : own;
}

std::optional<std::string> weights_among(std::vector<NameRecord> members,
                                         const std::string& folder) {
  const bool has_own =
      std::erase_if(members, [&](auto& each) { return each.name.text == folder; }) > 0;
  std::vector<std::string> weights;
  for (const NameRecord& member : members) {
    const std::string file = member.name.text.substr(folder.size() + 1);
    const std::string stem = file.substr(0, file.find('.'));
    // An optimizer that is alone has lost its model to a crash. An import may hold weights that
    // cannot be loaded, and a subfolder such as "ema" must not pass for those.
    const bool is_alone =
        members.size() == 1 && !stem.starts_with("opt") && !(has_own && stem == file);
    if (is_alone || stem == "model" || stem == "pytorch_model" || stem == "adapter_model")
      weights.push_back(member.name.text);
  }
  // A trainer that saves a folder again keeps the old weights until the new checkpoint is whole.
  if (weights.size() == 2 && (weights[0] == weights[1] + '~' || weights[1] == weights[0] + '~'))
    return weights.back();
  return weights.size() == 1 ? std::optional(weights.front()) : std::nullopt;
}

std::vector<NameRecord> later_checkpoints(NameIndex names, const std::string& name,
                                          const std::function<bool(const NameRecord&)>& is_later) {
  const RunPlace place = place_of(name);
  std::set<std::string> settled;  // Runs of which the rest is earlier.
  std::size_t patience = 1024;    // For a run that has nothing here yet.
  std::vector<NameRecord> later;
  names.visit_newest_first({kSnapshots, place.folder()}, [&](const NameRecord& record) {
    const RunPlace other = place_of(record.name.text);
    if (other.folder() != place.folder() || settled.contains(other.run)) return --patience > 0;
    if (other.checkpoint != place.checkpoint && is_later(record)) {
      later.push_back(record);
      return true;
    }
    settled.insert(other.run);
    return other.run != place.run && --patience > 0;
  });
  std::ranges::reverse(later);
  return later;
}

}  // namespace tensorcas
