#pragma once

#include <cstddef>
#include <functional>

namespace tensorcas {

/// `requested`, or for 0 the number of cores that this process may use, at most 16.
int thread_count(int requested);

/// Runs body(task, worker) for every task below `tasks`, starting them in order, with `worker`
/// below thread_count(threads). The calling thread is worker 0. No thread outlives the call, so
/// there is no pool for fork() to break. The first exception stops new tasks and is rethrown.
void parallel_for(std::size_t tasks, int threads,
                  const std::function<void(std::size_t task, int worker)>& body);

struct IndexRange {
  std::size_t begin;
  std::size_t end;
};

/// parallel_for over [0, count) in ranges of at most `grain`.
void parallel_ranges(std::size_t count, std::size_t grain, int threads,
                     const std::function<void(IndexRange range, int worker)>& body);

}  // namespace tensorcas
