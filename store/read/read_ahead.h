#pragma once

// A ReadAhead keeps a disk busy while the threads of a load decode. It has a few threads of its
// own, which bring the stretches of packs that later tasks will read into the page cache. They only
// give hints, so nothing that they do or fail to do changes the result.

#include <condition_variable>
#include <mutex>
#include <thread>

#include "store/read/pack_reader.h"
#include "store/read/read_plan.h"

namespace tensorcas {

class ReadAhead {
 public:
  ReadAhead(Backend& backend, const ReadPlan& plan);
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  /// Any worker calls this before it starts a task. If the task's stretches have not been asked for
  /// yet, it does that itself, with its own reader.
  void before_task(std::size_t task, PackReader& reader);

 private:
  struct Stretch {
    PackId pack;
    std::uint64_t begin;
    std::uint64_t end;
    std::size_t first_task;
    std::uint64_t needed_bytes = 0;
  };

  /// In the order in which they are needed.
  static std::vector<Stretch> stretches_of(const ReadPlan& plan);
  /// Waits until the workers have come near enough. Null if there is no more to do.
  const Stretch* take_next();
  void run();

  Backend& backend_;
  const std::vector<Stretch> stretches_;
  std::mutex mutex_;
  std::condition_variable advanced_;
  std::size_t next_ = 0;     // The first stretch that no thread has taken.
  std::size_t reached_ = 0;  // The first that no task has needed yet.
  std::vector<std::jthread> threads_;
};

}  // namespace tensorcas
