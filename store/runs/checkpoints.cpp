#include "store/runs/checkpoints.h"

#include <cmath>

#include "store/format/meta.h"
#include "store/runs/history.h"
#include "store/runs/name_part.h"

namespace tensorcas {
namespace {

/// The records come newest first. One that is the folder of other checkpoints, as an import leaves
/// for a whole run, is in no run.
std::map<std::string, Run> runs_in(std::span<const NameRecord> records) {
  std::set<std::string> names;
  std::set<std::string> run_folders;
  std::vector<RunPlace> places;
  for (const NameRecord& record : records) {
    names.insert(record.name.text);
    const RunPlace& place = places.emplace_back(place_of(record.name.text));
    if (!place.is_named_like_a_checkpoint) continue;
    const std::string folder = place.folder();
    for (auto end = folder.find('/'); end != std::string::npos; end = folder.find('/', end + 1)) {
      run_folders.insert(folder.substr(0, end));
    }
  }
  std::map<std::string, Run> runs;
  std::map<std::string, std::size_t> positions;
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (run_folders.contains(records[i].name.text)) continue;
    // Files in a folder that is a snapshot itself, as an imported model's is, go with it.
    RunPlace& place = places[i];
    for (std::string above = place.checkpoint; above.find('/') != std::string::npos;) {
      above.resize(above.rfind('/'));
      if (names.contains(above) && !run_folders.contains(above)) place = place_of(above);
    }
    Run& run = runs[place.run];
    const auto [position, is_new] = positions.try_emplace(place.checkpoint, run.size());
    if (is_new) run.push_back({place});
    run[position->second].snapshots.push_back(&records[i]);
  }
  return runs;
}

/// Names that say nothing, such as hashes, are one run if the prefix names their folder and each
/// has another step in its meta.
void join_by_meta(std::map<std::string, Run>& runs, const std::string& prefix) {
  const std::string folder = prefix.ends_with('/') ? prefix : prefix + '/';
  std::vector<std::string> keys;
  std::set<std::uint64_t> steps;
  for (const auto& [key, run] : runs) {
    const Checkpoint& only = run.front();
    if (run.size() > 1 || only.place.folder() != folder || !only.step_in_meta() ||
        NamePart(std::string_view(only.place.checkpoint).substr(folder.size())).has_role()) {
      continue;
    }
    if (!steps.insert(*only.step_in_meta()).second) return;
    keys.push_back(key);
  }
  for (const std::string& key : keys)
    runs[folder + '/'].push_back(runs.extract(key).mapped().front());
}

}  // namespace

std::optional<double> Checkpoint::meta(const std::string& key) const {
  for (const NameRecord* snapshot : snapshots) {
    if (const auto value = meta_number(snapshot->meta, key)) return value;
  }
  return std::nullopt;
}

std::optional<std::uint64_t> Checkpoint::step_in_meta() const {
  const double step = meta("step").value_or(-1);
  const bool is_one = step >= 0 && step < 0x1p63 && step == std::floor(step);
  return is_one ? std::optional(static_cast<std::uint64_t>(step)) : std::nullopt;
}

std::multiset<std::string> Checkpoint::members() const {
  std::multiset<std::string> names;
  for (const NameRecord* each : snapshots) {
    std::string name = each->name.text.substr(place.checkpoint.size());
    std::erase_if(name, [](char byte) { return byte >= '0' && byte <= '9'; });
    names.insert(std::move(name));
  }
  return names;
}

const NameRecord* Checkpoint::age() const {
  return *placing_snapshot(
      snapshots, [](const NameRecord* each) -> auto& { return *each; });
}

std::map<std::string, Run> runs_of(std::span<const NameRecord> records, const std::string& prefix) {
  std::map<std::string, Run> runs = runs_in(records);
  join_by_meta(runs, prefix);
  for (auto& [key, run] : runs) std::ranges::sort(run, {}, &Checkpoint::age);
  return runs;
}

}  // namespace tensorcas
