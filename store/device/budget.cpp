#include "store/device/budget.h"

namespace tensorcas {

Lease Budget::acquire(std::uint64_t amount, std::uint64_t limit,
                      const std::function<void()>& meanwhile) {
  std::unique_lock lock(mutex_);
  const auto has_room = [&] { return in_use_ == 0 || in_use_ + amount <= limit; };
  wait_for(returned_, lock, has_room, meanwhile);
  return grant(amount, lock);
}

Lease Budget::try_acquire(std::uint64_t amount, std::uint64_t limit) {
  std::unique_lock lock(mutex_);
  return in_use_ + amount <= limit ? grant(amount, lock) : nullptr;
}

std::uint64_t Budget::in_use() {
  const std::lock_guard lock(mutex_);
  return in_use_;
}

Lease Budget::grant(std::uint64_t amount, std::unique_lock<std::mutex>& lock) {
  in_use_ += amount;
  lock.unlock();  // The deleter runs at once if the handle cannot be allocated.
  return {this, [this, amount](void* /*budget*/) {
            const std::lock_guard guard(mutex_);
            in_use_ -= amount;
            returned_.notify_all();
          }};
}

}  // namespace tensorcas
