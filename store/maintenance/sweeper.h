#pragma once

// A Sweeper deletes the packs that a GcPlan does not need. No other code deletes stored data. Each
// of its commits follows the very record that its plan is up to date with, so no save can come
// between the decision and the deletion.

#include "store/maintenance/gc_plan.h"
#include "store/maintenance/leftovers.h"

namespace tensorcas {

class Sweeper {
 public:
  Sweeper(Backend& backend, ThreadPool& pool, std::chrono::seconds grace = kDefaultGrace)
      : backend_(backend), pool_(pool), grace_(grace), log_(backend) {}

  ReplayedLog& log() { return log_; }
  Leftovers find_leftovers() { return {backend_, log_, grace_}; }
  /// Later selections pin these.
  void spare(PackSet packs) { spared_ = std::move(packs); }
  /// Follows select().
  const GcPlan& plan() const { return *plan_; }
  /// Whether another gc has dropped something that is selected.
  bool has_stale_plan() const { return plan_ && plan_->is_stale(); }

  /// Selects anew, which prefers the newest copies.
  void select();
  /// Forgets the selection and what is dropped, to make room for new copies. select() must follow.
  void release_memory();
  /// Retires the packs that hold nothing selected, drops those that no running operation may be
  /// using, and deletes what is dropped.
  void sweep();
  void remove(const Leftovers& leftovers);
  /// Deletes old records, after a new summary if there are many.
  void compact_log();

  bool is_garbage(const LoggedPack& pack) const;
  /// Packs retired by this record or an earlier one are of no use to any running operation.
  std::uint64_t horizon() const;

  std::uint64_t deleted_bytes() const { return deleted_bytes_; }
  std::uint64_t deleted_packs() const { return deleted_packs_; }

 private:
  void bring_up_to_date();
  /// `decide` gives the change for one pack, if any. On a full disk it takes only as many packs as
  /// the reserve has room for, and then returns false.
  bool commit(const std::function<std::optional<Change>(const LoggedPack&)>& decide);
  void delete_dropped();
  /// Returns the packs whose files are gone.
  std::vector<PackRef> delete_files(std::span<const PackRef> packs);
  void count_as_deleted(const PackRef& pack);
  /// False if the disk is too full for that.
  bool summarize_and_trim();

  Backend& backend_;
  ThreadPool& pool_;
  std::chrono::seconds grace_;
  ReplayedLog log_;
  PackSet spared_;
  std::unique_ptr<GcPlan> plan_;
  std::uint64_t deleted_bytes_ = 0;
  std::uint64_t deleted_packs_ = 0;
};

}  // namespace tensorcas
