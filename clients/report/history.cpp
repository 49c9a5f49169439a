#include "clients/report/history.h"

#include <cmath>
#include <set>

#include "clients/diff/comparison.h"
#include "clients/diff/grouping.h"
#include "clients/files/recipe.h"
#include "clients/structure/structure.h"
#include "support/json.h"

namespace tensorcas::report {
namespace {

/// What a snapshot is called within its checkpoint's folder, without a step that it repeats.
std::string member_of(const CheckpointInfo& checkpoint, const NameRecord& snapshot) {
  const std::string& name = snapshot.name.text;
  std::string member = name.substr(std::min(name.size(), checkpoint.place.checkpoint.size() + 1));
  if (!checkpoint.place.step) return member;
  const std::string step = std::to_string(*checkpoint.place.step);
  for (const char* word : {"step", "step-", "step_", "step="}) {
    if (const std::size_t at = member.find(word + step); at != std::string::npos)
      member.replace(at + std::string_view(word).size(), step.size(), "*");
  }
  return member;
}

std::string row_name(const std::string& member, const std::string& module) {
  if (member.empty()) return module.empty() ? "(unnamed)" : module;
  return module.empty() ? member : member + ": " + module;
}

/// The greatest that keeps the rows of this checkpoint few enough to look at.
std::size_t readable_depth(const Store& store, const CheckpointInfo& checkpoint) {
  constexpr std::size_t kMostRows = 400;
  constexpr std::size_t kDeepest = 12;
  std::vector<std::set<std::string>> rows(kDeepest + 1);
  for (const NameRecord& record : checkpoint.snapshots) {
    try {
      const Snapshot snapshot = files::open_exactly(store, record.name.text);
      for (const Entry& entry : snapshot.entries()) {
        for (std::size_t depth = 0; depth <= kDeepest; ++depth) {
          if (rows[depth].size() <= kMostRows)
            rows[depth].insert(record.name.text + module_of(entry.key, depth));
        }
      }
    } catch (const Error&) {
      continue;  // Its column is going to say why.
    }
  }
  std::size_t depth = rows[0].size() <= kMostRows ? 0 : kDeepest;
  while (depth > 1 && rows[depth].size() > kMostRows) --depth;
  return depth;
}

class Gatherer {
 public:
  Gatherer(const Store& store, std::size_t depth, const Hooks& hooks)
      : store_(store), depth_(depth), hooks_(hooks) {}

  void add(const CheckpointInfo& checkpoint) {
    Column& column =
        history_.columns.emplace_back(Column{checkpoint.place.checkpoint, checkpoint.place.step});
    bool has_tensors = false;
    std::string why_none;
    for (auto record = checkpoint.snapshots.rbegin(); record != checkpoint.snapshots.rend();
         ++record) {
      add_record(*record, column);
      try {
        Snapshot snapshot(store_.reader(hooks_), *record);
        has_tensors = has_tensors || !snapshot.entries().empty();
        if (snapshot.entries().empty()) {
          const structure::Structure loadable(snapshot);
        } else {
          add_tensors(member_of(checkpoint, *record), std::move(snapshot), column);
        }
      } catch (const FormatError& error) {
        why_none = error.what();
      } catch (const CorruptError& error) {
        column.problem = error.what();
        earlier_.erase(member_of(checkpoint, *record));  // The damage may be in that one.
      }
    }
    if (!has_tensors && column.problem.empty()) column.problem = why_none;
  }

  RunHistory take() && { return std::move(history_); }

 private:
  /// The last snapshot of a member that could be read.
  struct Earlier {
    Snapshot snapshot;
    std::set<KeyPath> keys_with_nans;
  };

  static void add_record(const NameRecord& record, Column& column) {
    column.logical_bytes += record.logical_bytes;
    column.stored_bytes += record.stored_bytes;
    const Json meta = parse_small_json(record.meta);
    for (const auto& [key, value] : meta.items()) {
      if (key != "step" && (value.is_number() || value.is_null()))
        column.metrics[key] = value.is_null() ? NAN : value.get<double>();
    }
  }

  Cell& cell_of(const std::string& member, const std::string& module, Column& column) {
    const auto [row, is_new] = rows_.try_emplace(row_name(member, module), rows_.size());
    if (is_new) history_.rows.push_back(row->first);
    return column.cells[row->second];
  }

  void add_tensors(const std::string& member, Snapshot snapshot, Column& column) {
    const auto earlier = earlier_.find(member);
    const bool is_first = earlier == earlier_.end();
    std::vector<std::size_t> fresh = is_first ? snapshot.all_entries() : std::vector<std::size_t>();
    const Diff changes =
        is_first ? Diff{} : compare_snapshots(earlier->second.snapshot, snapshot, false, &fresh);

    // Only these can hold a NaN.
    std::set<KeyPath> suspects = is_first ? std::set<KeyPath>() : earlier->second.keys_with_nans;
    for (const ChangedTensor& change : changes.changed) {
      if (change.new_nans > 0) suspects.insert(change.key);
    }
    for (const std::size_t entry : fresh) suspects.insert(snapshot.entries()[entry].key);
    std::vector<std::uint64_t> nans(snapshot.entries().size());
    for (const std::size_t i : snapshot.all_entries()) {
      if (suspects.contains(snapshot.entries()[i].key))
        nans[i] = count_nans(snapshot.reader(), snapshot.tensors({&i, 1}).front());
    }

    std::set<KeyPath> keys_with_nans;
    for (const std::size_t i : snapshot.all_entries()) {
      const KeyPath& key = snapshot.entries()[i].key;
      cell_of(member, module_of(key, depth_), column).nans += nans[i];
      if (nans[i] > 0 && keys_with_nans.insert(key).second)
        column.nan_keys.push_back(row_name(member, to_string(key)));
    }
    for (const std::size_t entry : fresh)
      cell_of(member, module_of(snapshot.entries()[entry].key, depth_), column).kind =
          Cell::Kind::kNew;
    for (const ChangedModule& module : group_by_module(changes.changed, depth_)) {
      Cell& cell = cell_of(member, module.key, column);
      cell.kind = module.movement ? Cell::Kind::kMoved : Cell::Kind::kUnmeasured;
      cell.relative_change = module.movement.value_or(Movement{}).relative();
    }
    earlier_.insert_or_assign(member, Earlier{std::move(snapshot), std::move(keys_with_nans)});
  }

  const Store& store_;
  std::size_t depth_;
  const Hooks& hooks_;
  RunHistory history_;
  std::map<std::string, std::size_t> rows_;
  std::map<std::string, Earlier> earlier_;
};

}  // namespace

const Column* RunHistory::first_nan() const {
  const auto found =
      std::ranges::find_if(columns, [](const Column& each) { return !each.nan_keys.empty(); });
  return found != columns.end() ? &*found : nullptr;
}

RunHistory gather_history(const Store& store, std::span<const CheckpointInfo> checkpoints,
                          const ReportOptions& options,
                          const std::function<void(std::uint64_t bytes)>& on_done) {
  Hooks hooks;  // It lets the caller cancel within a checkpoint.
  hooks.progress = [&](std::uint64_t /*done*/, std::uint64_t /*total*/) { on_done(0); };
  Gatherer gatherer(
      store, options.depth > 0 ? options.depth : readable_depth(store, checkpoints.back()), hooks);
  for (const CheckpointInfo& checkpoint : checkpoints) {
    gatherer.add(checkpoint);
    for (const NameRecord& record : checkpoint.snapshots) on_done(record.logical_bytes);
  }
  return std::move(gatherer).take();
}

}  // namespace tensorcas::report
