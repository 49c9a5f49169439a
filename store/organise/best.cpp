// Lists the checkpoints under a prefix, and finds the one with the best score.

#include <cmath>

#include "store/format/meta.h"
#include "store/organise/organise.h"
#include "store/runs/checkpoints.h"
#include "store/runs/history.h"
#include "store/runs/name_part.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

std::vector<NameRecord> records_under(const StoreContext& store, const std::string& prefix) {
  return store.open_log().query([&](Index& index) {
    return names_under(index.names(), {kSnapshots, prefix});
  });
}

/// Those of all runs together, newest first. They point into the records.
Run checkpoints_among(std::span<const NameRecord> records, const std::string& prefix) {
  Run all;
  for (auto& [key, run] : runs_of(records, prefix)) {
    for (Checkpoint& checkpoint : run) all.emplace_back(std::move(checkpoint)).place.run = key;
  }
  std::ranges::sort(all, {}, &Checkpoint::age);
  return all;
}

}  // namespace

std::vector<CheckpointInfo> list_checkpoints(const StoreContext& store, const std::string& prefix) {
  const std::vector<NameRecord> records = records_under(store, prefix);
  std::vector<CheckpointInfo> infos;
  for (const Checkpoint& checkpoint : checkpoints_among(records, prefix)) {
    CheckpointInfo& info = infos.emplace_back(CheckpointInfo{checkpoint.place});
    if (const auto step = checkpoint.step_in_meta()) info.place.step = step;
    for (const NameRecord* snapshot : checkpoint.snapshots) info.snapshots.push_back(*snapshot);
  }
  std::ranges::reverse(infos);
  return infos;
}

std::optional<std::string> best_checkpoint(const StoreContext& store, const std::string& prefix,
                                           const std::string& key, std::optional<bool> highest) {
  if (!highest) highest = higher_is_better(key);
  if (!highest) {
    throw InvalidArgumentError("it is not clear whether a higher or a lower " + quote(key) +
                               " is better; pass mode='max' or 'min', or --highest or --lowest");
  }
  const std::vector<NameRecord> records = records_under(store, prefix);
  std::optional<std::string> best;
  double best_score = 0;
  const NameRecord* best_record = nullptr;
  for (const Checkpoint& checkpoint : checkpoints_among(records, prefix)) {
    for (const NameRecord* snapshot : checkpoint.snapshots) {
      if (!meta_is_no_score(snapshot->meta, key)) continue;
      throw InvalidArgumentError(quote(key) + " in the meta of " + quote(snapshot->name.text) +
                                 " is not a number; update the meta with one, or with null");
    }
    const double score = checkpoint.meta(key).value_or(NAN) * (*highest ? 1 : -1);
    // A tie goes to the later save, and not to its copy, which has its time and has added less.
    const NameRecord* record = checkpoint.age();
    const bool is_better =
        best_record == nullptr || score > best_score ||
        (score == best_score && record->saved_at_ns == best_record->saved_at_ns &&
         record->stored_bytes >= best_record->stored_bytes);
    if (std::isnan(score) || !is_better) continue;
    // As for latest(), a prefix within a checkpoint gives a snapshot.
    const std::string& whole = checkpoint.place.checkpoint;
    best = whole.size() + 1 < prefix.size() ? checkpoint.snapshots.front()->name.text : whole;
    best_score = score;
    best_record = record;
  }
  return best;
}

}  // namespace tensorcas
