#pragma once

// A Progress counts the bytes of an operation, and calls its progress hook now and then.

#include <atomic>
#include <chrono>
#include <cstdint>

#include "tensorcas/buffer.h"

namespace tensorcas {

class Progress {
 public:
  explicit Progress(const Hooks& hooks) : hooks_(hooks) {}

  void expect(std::uint64_t bytes) { total_ += bytes; }

  /// Thread-safe. Only worker 0, the caller's thread, runs the hook.
  void advance(std::uint64_t bytes, int worker = 0) {
    done_ += bytes;
    if (worker == 0 && hooks_.progress && Clock::now() >= next_report_) report();
  }

  void report() {
    if (hooks_.progress) hooks_.progress(done_, total_);
    next_report_ = Clock::now() + std::chrono::milliseconds(100);
  }

 private:
  using Clock = std::chrono::steady_clock;

  const Hooks& hooks_;
  std::atomic<std::uint64_t> done_ = 0;
  std::uint64_t total_ = 0;
  Clock::time_point next_report_;
};

}  // namespace tensorcas
