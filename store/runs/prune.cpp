// Store::prune: applies the rules of retention to each run that a prefix covers.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "store/base/text.h"
#include "store/catalog.h"
#include "store/format/meta.h"
#include "store/format/reserve.h"
#include "store/runs/spelling.h"
#include "tensorcas/runs.h"

namespace tensorcas {
namespace {

/// It is kept or removed whole.
struct Checkpoint {
  RunPlace place;
  std::vector<const NameRecord*> snapshots{};  ///< Newest first.
  bool is_kept = false;

  /// From the newest snapshot that has the key. NaN if the value is no number.
  std::optional<double> meta(const std::string& key) const {
    for (const NameRecord* snapshot : snapshots) {
      if (const auto value = meta_number(snapshot->meta, key)) return value;
    }
    return std::nullopt;
  }

  std::set<std::string> members() const {
    std::set<std::string> names;
    for (const NameRecord* each : snapshots)
      names.insert(each->name.text.substr(place.checkpoint.size()));
    return names;
  }
};

using Run = std::vector<Checkpoint>;  // Newest first.

[[noreturn]] void refuse_to_prune(const std::string& reason) {
  throw InvalidArgumentError("nothing was pruned, because " + reason);
}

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

/// A folder that lacks files of the one before it may still be being written, or have been cut
/// short by a crash. It stays, and does not count.
void keep_last(Run& run, std::uint64_t count) {
  count = std::max<std::uint64_t>(count, 1);
  if (run.size() > 1 && run[0].snapshots.size() < run[1].snapshots.size() &&
      std::ranges::includes(run[1].members(), run[0].members())) {
    count = std::max(count, count + 1);
  }
  for (std::size_t i = 0; i < run.size() && i < count; ++i) run[i].is_kept = true;
}

void keep_every(Run& run, std::uint64_t interval) {
  for (Checkpoint& checkpoint : run) {
    std::optional<std::uint64_t> step = checkpoint.place.step;
    const double given = checkpoint.meta("step").value_or(-1);
    if (given >= 0 && given < 0x1p63 && given == std::floor(given)) {
      step = static_cast<std::uint64_t>(given);
    } else if (checkpoint.place.step_is_in_doubt && !checkpoint.is_kept) {
      refuse_to_prune("several numbers in " + quote(checkpoint.place.checkpoint) +
                      " could be its step; save the step in its meta, or write it as \"step-100\"");
    }
    checkpoint.is_kept = checkpoint.is_kept || step.value_or(0) % interval == 0;
  }
}

bool prefers_highest(const KeepBest& rule) {
  if (const auto known = rule.highest ? rule.highest : higher_is_better(rule.key)) return *known;
  refuse_to_prune("it is not clear whether a higher or a lower " + quote(rule.key) +
                  " is better; pass (key, count, 'max') or 'min', or --highest or --lowest");
}

/// This comes last, since a doubt matters only if something would go.
void keep_best(Run& run, const PruneOptions& options) {
  const KeepBest& rule = options.keep_best;
  if (std::ranges::all_of(run, &Checkpoint::is_kept)) return;
  std::vector<std::pair<double, std::size_t>> ranked;
  bool key_is_known = false;
  for (std::size_t i = 0; i < run.size(); ++i) {
    for (const NameRecord* snapshot : run[i].snapshots) {
      if (!meta_is_no_score(snapshot->meta, rule.key)) continue;
      refuse_to_prune(quote(rule.key) + " in the meta of " + quote(snapshot->name.text) +
                      " is not a number; save it as one, or as null until it is known");
    }
    const auto value = run[i].meta(rule.key);
    key_is_known = key_is_known || value;
    if (value && !std::isnan(*value)) ranked.emplace_back(*value, i);
  }
  if (!key_is_known) {
    refuse_to_prune("no snapshot has " + quote(rule.key) + " in its meta, in the run of " +
                    quote(run.front().place.checkpoint) +
                    "; check the key, or save it as null until it is known");
  }
  if (prefers_highest(rule)) {
    for (auto& [value, position] : ranked) value = -value;
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min<std::uint64_t>(ranked.size(), rule.count));
  for (const auto& [value, position] : ranked) run[position].is_kept = true;
  if (ranked.empty() && options.keep_last == 0) {  // No loss is known yet, or all are NaN.
    for (Checkpoint& checkpoint : run) checkpoint.is_kept = true;
  }
}

PruneResult plan_prune(Catalog& catalog, const std::string& prefix, const PruneOptions& options) {
  std::vector<NameRecord> records = catalog.names(kSnapshots, prefix);
  std::erase_if(records, [&](const NameRecord& each) { return !covers(prefix, each.name.text); });
  std::set<const NameRecord*> doomed;
  for (auto& [key, run] : runs_in(records)) {
    keep_last(run, options.keep_last);
    if (options.keep_every > 0) keep_every(run, options.keep_every);
    if (options.keep_best.count > 0) keep_best(run, options);
    for (const Checkpoint& checkpoint : run) {
      if (!checkpoint.is_kept)
        doomed.insert(checkpoint.snapshots.begin(), checkpoint.snapshots.end());
    }
  }
  PruneResult result;
  for (auto record = records.rbegin(); record != records.rend(); ++record) {
    (doomed.contains(&*record) ? result.removed : result.kept).push_back(record->name.text);
  }
  return result;
}

}  // namespace

PruneResult Store::prune(const std::string& prefix, const PruneOptions& options) const {
  if (options.keep_last == 0 && options.keep_every == 0 && options.keep_best.count == 0) {
    throw InvalidArgumentError(
        "prune would keep nothing; give keep_last, keep_every or keep_best, or remove the names");
  }
  Catalog catalog(*repository_);
  if (options.dry_run) return plan_prune(catalog, prefix, options);

  repository_->check_writable();
  PruneResult result;
  with_reserve(*repository_->backend, [&] {
    catalog.commit([&] {
      result = plan_prune(catalog, prefix, options);
      std::vector<Change> changes;
      for (const std::string& name : result.removed)
        changes.emplace_back(RemoveName{{kSnapshots, name}});
      return changes;
    });
  });
  return result;
}

}  // namespace tensorcas
