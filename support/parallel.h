#pragma once

// These functions spread a loop over threads, and cut work into batches.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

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

/// Cuts `count` items into runs of at most `max_items` whose sizes add up to at most `max_bytes`.
template <class SizeOf>
std::vector<IndexRange> batches_of(std::size_t count, std::uint64_t max_bytes,
                                   std::size_t max_items, const SizeOf& size_of) {
  std::vector<IndexRange> runs;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < count; ++i) {
    bytes += size_of(i);
    if (runs.empty() || bytes > max_bytes || i - runs.back().begin == max_items) {
      runs.push_back({i, i});
      bytes = size_of(i);
    }
    ++runs.back().end;
  }
  return runs;
}

template <class T>
std::span<T> slice(std::span<T> items, IndexRange range) {
  return items.subspan(range.begin, range.end - range.begin);
}

}  // namespace tensorcas
