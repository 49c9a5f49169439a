#include "store/backend/retrier.h"

#include <algorithm>
#include <thread>

#include "support/posix.h"

namespace tensorcas {

void Retrier::pause_or_give_up(const IoError& error, Clock::time_point began, int attempt) {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  // After a quiet time there is no telling whether the last outage has ended.
  if (began > last_failure_.exchange(now) + patience_) failing_since_ = kNever;
  Clock::time_point never = kNever;
  failing_since_.compare_exchange_strong(never, now);

  if (now >= std::min(failing_since_.load(), began) + patience_) {
    throw IoError(ETIMEDOUT, std::string(error.what()) +
                                 "; check the endpoint and the network, or try again later");
  }
  const std::int64_t longest_ms = std::int64_t{50} << std::min(attempt, 6);
  std::this_thread::sleep_for(1ms * (longest_ms / 2 + random_word() % (longest_ms / 2)));
}

}  // namespace tensorcas
