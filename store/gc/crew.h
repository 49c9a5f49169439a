#pragma once

#include "kernels/cpu/parallel.h"
#include "store/object_encoder.h"
#include "store/pack_reader.h"
#include "store/progress.h"

namespace tensorcas {

/// The threads of one gc.
class Crew {
 public:
  struct Tools {
    PackReader reader;
    ObjectEncoder encoder{};
  };

  Crew(Backend& backend, int threads, const Hooks& hooks)
      : backend_(backend), threads_(threads), progress_(hooks) {}

  /// Announces bytes that later calls will report.
  void expect(std::uint64_t bytes) { progress_.expect(bytes); }

  /// Calls `body` for each number below `count`. It returns the bytes to report as done. No file
  /// stays open afterwards, since an open file keeps its space.
  void for_each(std::size_t count, const std::function<std::uint64_t(std::size_t, Tools&)>& body) {
    constexpr std::size_t kGrain = 16;
    std::vector<std::unique_ptr<Tools>> tools(threads_);
    kernels::parallel_ranges(count, kGrain, threads_, [&](kernels::Range range, int worker) {
      if (!tools[worker]) tools[worker].reset(new Tools{PackReader(backend_)});
      for (std::size_t i = range.begin; i < range.end; ++i) {
        progress_.advance(body(i, *tools[worker]), worker);
      }
    });
  }

 private:
  Backend& backend_;
  int threads_;
  Progress progress_;
};

}  // namespace tensorcas
