#pragma once

#include "store/load/pack_reader.h"
#include "store/save/object_encoder.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace tensorcas {

/// The threads of one gc, check or repair.
class Crew {
 public:
  struct Tools {
    PackReader reader;
    ObjectEncoder encoder{};
  };

  Crew(Backend& backend, int threads, const Hooks& hooks)
      : backend_(backend), threads_(threads), progress_(hooks), tools_(threads) {}

  /// Announces bytes that later calls will report.
  void expect(std::uint64_t bytes) { progress_.expect(bytes); }

  /// Lets the hook run, during work that is not counted in bytes.
  void report() { progress_.advance(0); }

  /// Calls `body` for each number below `count`. It returns the bytes to report as done. No file
  /// stays open afterwards, since an open file keeps its space.
  void for_each(std::size_t count, const std::function<std::uint64_t(std::size_t, Tools&)>& body) {
    constexpr std::size_t kGrain = 16;
    const auto close_files = [](Crew* crew) {
      for (const auto& tools : crew->tools_) {
        if (tools) tools->reader.close_files();
      }
    };
    const std::unique_ptr<Crew, decltype(close_files)> at_the_end(this);
    parallel_ranges(count, kGrain, threads_, [&](IndexRange range, int worker) {
      if (!tools_[worker]) tools_[worker].reset(new Tools{PackReader(backend_)});
      for (std::size_t i = range.begin; i < range.end; ++i) {
        progress_.advance(body(i, *tools_[worker]), worker);
      }
    });
  }

 private:
  Backend& backend_;
  int threads_;
  Progress progress_;
  std::vector<std::unique_ptr<Tools>> tools_;
};

}  // namespace tensorcas
