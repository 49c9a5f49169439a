#pragma once

// A ReadPlan cuts the objects of a load into tasks for its threads, and says which objects of a
// task are read with one call.

#include "store/format/pack.h"
#include "support/parallel.h"

namespace tensorcas {

struct ReadJob {
  std::size_t index;  ///< The caller's.
  Location location;
};

/// A range of a pack that holds a run of jobs.
struct ReadRange {
  IndexRange jobs;
  PackId pack;
  std::uint64_t offset;
  std::uint64_t size;
};

/// Reading a gap of up to this size from a disk is quicker than skipping it.
inline constexpr std::uint64_t kCheaperThanASystemCall = 4096;

bool lies_before(const Copy& a, const Copy& b);
/// For copies in that order. It groups those that lie within `max_gap` of each other in a pack.
std::vector<ReadRange> ranges_of(const std::vector<const Copy*>& copies, std::uint64_t max_size,
                                 std::uint64_t max_gap);
/// Puts jobs into the order of their own copies, whatever their bases are.
void sort_by_place(std::span<ReadJob> jobs);

class ReadPlan {
 public:
  ReadPlan(std::vector<ReadJob> jobs, int threads, bool is_remote);

  std::size_t task_count() const { return tasks_.size(); }
  std::span<const ReadJob> jobs(std::size_t task) const;
  /// What to read for a task. Its jobs are counted from the task's first.
  std::vector<ReadRange> reads(std::size_t task) const;
  /// What to ask a server for before that: the bases of the task's short chains.
  std::vector<ReadRange> requests_for_bases(std::size_t task) const;

 private:
  void plan_requests();

  std::vector<ReadJob> jobs_;
  std::vector<IndexRange> tasks_;
  bool is_remote_;
};

}  // namespace tensorcas
