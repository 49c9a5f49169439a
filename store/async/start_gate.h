#pragma once

// A StartGate is what a Postponement shares with the saves that it postpones. Once it is open, it
// stays so. Any thread may use it.

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "support/fork.h"

namespace tensorcas {

class StartGate {
 public:
  /// That of this thread's newest Postponement, or null.
  static std::shared_ptr<StartGate> of_this_thread();

  explicit StartGate(std::chrono::milliseconds at_most)
      : deadline_(std::chrono::steady_clock::now() + at_most) {}

  void open();
  /// Returns once it is open, or its time is up.
  void wait();

 private:
  const std::chrono::steady_clock::time_point deadline_;
  const std::uint64_t process_ = fork_depth();
  std::mutex mutex_;
  std::condition_variable opened_;
  bool is_open_ = false;
};

}  // namespace tensorcas
