#pragma once

// A Retrier repeats the requests to one server that fail with EAGAIN. All of them share an outage's
// deadline, so that a thousand requests and their cleanup give up as soon as one would. Any thread
// may use it.

#include <atomic>
#include <chrono>
#include <string>

#include "tensorcas/error.h"

namespace tensorcas {

class Retrier {
 public:
  explicit Retrier(std::chrono::milliseconds patience) : patience_(patience) {}

  /// Throws an IoError with ETIMEDOUT when it gives up.
  template <class Request>
  auto run(const Request& request) {
    const Clock::time_point began = Clock::now();
    for (int attempt = 0;; ++attempt) {
      try {
        auto result = request();
        failing_since_ = kNever;
        return result;
      } catch (const IoError& error) {
        if (error.code() != EAGAIN) throw;
        pause_or_give_up(error, began, attempt);
      }
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  void pause_or_give_up(const IoError& error, Clock::time_point began, int attempt);

  std::chrono::milliseconds patience_;
  std::atomic<Clock::time_point> failing_since_ = kNever;
  std::atomic<Clock::time_point> last_failure_{};
};

}  // namespace tensorcas
