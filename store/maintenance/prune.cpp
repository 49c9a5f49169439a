// Removing names: by the rules of retention, for each run that a prefix covers, or one by one.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "store/format/meta.h"
#include "store/index/indexed_log.h"
#include "store/maintenance/maintenance.h"
#include "store/runs/checkpoints.h"
#include "store/runs/history.h"
#include "store/runs/name_part.h"
#include "support/text.h"
#include "tensorcas/runs.h"

namespace tensorcas {
namespace {

[[noreturn]] void refuse_to_prune(const std::string& reason) {
  throw InvalidArgumentError("nothing was pruned, because " + reason);
}

void keep_pinned(Run& run, const std::set<std::string>& pinned) {
  const auto is_pinned = [&](const NameRecord* each) { return pinned.contains(each->name.text); };
  for (Checkpoint& checkpoint : run)
    checkpoint.is_kept = std::ranges::any_of(checkpoint.snapshots, is_pinned);
}

/// The newest folders may still be being written, or have been cut short by a crash. So the last
/// one that has more than they do stays too.
void keep_last(Run& run, std::uint64_t count) {
  const auto last = std::span(run).first(std::clamp<std::uint64_t>(count, 1, run.size()));
  for (Checkpoint& checkpoint : last) checkpoint.is_kept = true;
  if (last.size() == run.size()) return;
  const auto fullest = std::ranges::max_element(last, {}, [](const Checkpoint& each) {
                         return each.snapshots.size();
                       })->members();
  Checkpoint* whole = nullptr;
  for (Checkpoint& older : std::span(run).subspan(last.size())) {
    if (std::ranges::includes(fullest, older.members())) continue;
    if (whole == nullptr || older.snapshots.size() > whole->snapshots.size()) whole = &older;
  }
  if (whole != nullptr) whole->is_kept = true;
}

void keep_every(Run& run, std::uint64_t interval) {
  for (Checkpoint& checkpoint : run) {
    const auto step = checkpoint.step_in_meta() ? checkpoint.step_in_meta() : checkpoint.place.step;
    const bool is_in_doubt = !step && checkpoint.place.step_is_in_doubt;
    checkpoint.is_kept = checkpoint.is_kept || (!is_in_doubt && step.value_or(0) % interval == 0);
  }
}

/// Of several numbers in a name, one may be a rank. Only the meta can tell then, and all that have
/// one step stay or go together.
void settle_doubts(Run& run) {
  std::set<std::optional<std::uint64_t>> kept_steps;
  for (const Checkpoint& checkpoint : run) {
    if (checkpoint.is_kept) kept_steps.insert(checkpoint.step_in_meta());
  }
  for (Checkpoint& checkpoint : run) {
    if (checkpoint.is_kept || !checkpoint.place.step_is_in_doubt) continue;
    if (!checkpoint.step_in_meta()) {
      refuse_to_prune(
          "the name " + quote(checkpoint.place.checkpoint) +
          " does not make its step clear; save the step in its meta, or write it as \"step-100\"");
    }
    checkpoint.is_kept = kept_steps.contains(checkpoint.step_in_meta());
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

PruneResult plan_prune(IndexedLog& log, const std::string& prefix, const PruneOptions& options) {
  const std::vector<NameRecord> records = log.query([&](Index& index) {
    return names_under(index.names(), {kSnapshots, prefix});
  });
  std::set<const NameRecord*> doomed;
  std::set<std::string> pinned;
  for (const NameRecord& pin : log.names(kPins, prefix)) pinned.insert(pin.name.text);
  for (auto& [key, run] : runs_of(records, prefix)) {
    keep_pinned(run, pinned);
    keep_last(run, options.keep_last);
    if (options.keep_every > 0) keep_every(run, options.keep_every);
    if (options.keep_best.count > 0) keep_best(run, options);
    settle_doubts(run);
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

PruneResult prune_runs(const StoreContext& store, const std::string& prefix,
                       const PruneOptions& options) {
  if (options.keep_last == 0 && options.keep_every == 0 && options.keep_best.count == 0) {
    throw InvalidArgumentError(
        "prune would keep nothing; give keep_last, keep_every or keep_best, or remove the names");
  }
  IndexedLog log = store.open_log();
  if (options.dry_run) return plan_prune(log, prefix, options);

  store.check_writable();
  PruneResult result;
  log.commit([&] {
    result = plan_prune(log, prefix, options);
    std::vector<Change> changes;
    for (const std::string& name : result.removed)
      changes.emplace_back(RemoveName{{kSnapshots, name}});
    return changes;
  });
  return result;
}

void remove_name(const StoreContext& store, const Name& name) {
  store.check_writable();
  IndexedLog log = store.open_log();
  log.commit([&] {
    std::vector<NameRecord> doomed;
    if (name.space == kSnapshots) {
      doomed = log.query([&](Index& index) { return snapshots_of(index.names(), name.text); });
    }
    if (doomed.empty()) doomed.push_back(log.resolve(name));
    std::vector<Change> changes;
    for (NameRecord& record : doomed) changes.emplace_back(RemoveName{std::move(record.name)});
    return changes;
  });
}

}  // namespace tensorcas
