#pragma once

// Which objects each thread reads, and which of them with one call.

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

class ReadPlan {
 public:
  ReadPlan(std::vector<ReadJob> jobs, int threads, bool is_remote);

  std::size_t task_count() const { return tasks_.size(); }
  std::span<const ReadJob> jobs(std::size_t task) const;
  /// What to read for a task. Its jobs are counted from the task's first.
  std::vector<ReadRange> reads(std::size_t task) const;
  /// What is worth announcing before that, and by how many tasks earlier.
  std::vector<ReadRange> hints(std::size_t task) const;
  std::size_t lookahead() const { return lookahead_; }

 private:
  void plan_requests();

  std::vector<ReadJob> jobs_;
  std::vector<IndexRange> tasks_;
  bool is_remote_;
  std::size_t lookahead_ = 0;
};

}  // namespace tensorcas
