#pragma once

// A ThreadPool spreads the work of one gc, check or repair over threads, gives each its own reader
// and encoder, and reports their progress.

#include "store/read/pack_reader.h"
#include "store/write/object_encoder.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace tensorcas {

class ThreadPool {
 public:
  struct Worker {
    PackReader reader;
    ObjectEncoder encoder{};
  };

  ThreadPool(Backend& backend, int threads, const Hooks& hooks)
      : backend_(backend), threads_(threads), progress_(hooks), workers_(threads) {}

  /// Announces bytes that later calls will report.
  void expect(std::uint64_t bytes) { progress_.expect(bytes); }

  /// Lets the hook run, during work that is not counted in bytes.
  void report() { progress_.advance(0); }

  /// Calls `body` for each number below `count`. It returns the bytes to report as done. No file
  /// stays open afterwards, since an open file keeps its space.
  void for_each(std::size_t count, const std::function<std::uint64_t(std::size_t, Worker&)>& body) {
    constexpr std::size_t kGrain = 16;
    const auto close_files = [](ThreadPool* pool) {
      for (const auto& worker : pool->workers_) {
        if (worker) worker->reader.close_files();
      }
    };
    const std::unique_ptr<ThreadPool, decltype(close_files)> at_the_end(this);
    parallel_ranges(count, kGrain, threads_, [&](IndexRange range, int worker) {
      if (!workers_[worker]) workers_[worker].reset(new Worker{PackReader(backend_)});
      for (std::size_t i = range.begin; i < range.end; ++i) {
        progress_.advance(body(i, *workers_[worker]), worker);
      }
    });
  }

 private:
  Backend& backend_;
  int threads_;
  Progress progress_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace tensorcas
