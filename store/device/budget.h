#pragma once

// A Budget bounds the memory that pending saves hold. Whoever would exceed it waits until another
// save has finished. Any thread may use it.

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

namespace tensorcas {

/// Waits for `ready`, and calls `meanwhile` without the lock: at once, then ten times a second.
template <class Ready>
void wait_for(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
              const Ready& ready, const std::function<void()>& meanwhile) {
  while (!ready()) {
    lock.unlock();
    meanwhile();
    lock.lock();
    changed.wait_for(lock, std::chrono::milliseconds(100), ready);
  }
}

/// A share of a Budget, which returns to it with the last copy of this handle.
using Lease = std::shared_ptr<void>;

/// Counts what is in use, against a limit that each caller brings. It must outlive its leases.
class Budget {
 public:
  /// Waits for room. More than the limit is granted when nothing else is in use.
  Lease acquire(std::uint64_t amount, std::uint64_t limit, const std::function<void()>& meanwhile);
  /// Null if there is no room.
  Lease try_acquire(std::uint64_t amount, std::uint64_t limit);

  std::uint64_t in_use();

 private:
  Lease grant(std::uint64_t amount, std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable returned_;
  std::uint64_t in_use_ = 0;
};

}  // namespace tensorcas
