#include "store/async/start_gate.h"

#include "tensorcas/postponement.h"

namespace tensorcas {
namespace {

thread_local std::weak_ptr<StartGate> newest_gate;

}  // namespace

std::shared_ptr<StartGate> StartGate::of_this_thread() { return newest_gate.lock(); }

void StartGate::open() {
  if (process_ != fork_depth()) return;  // In a forked child, it holds nothing up.
  const std::lock_guard lock(mutex_);
  is_open_ = true;
  opened_.notify_all();
}

void StartGate::wait() {
  if (process_ != fork_depth()) return;
  std::unique_lock lock(mutex_);
  opened_.wait_until(lock, deadline_, [&] { return is_open_; });
}

Postponement::Postponement(std::chrono::milliseconds at_most)
    : gate_(std::make_shared<StartGate>(at_most)) {
  newest_gate = gate_;
}

void Postponement::end() { gate_->open(); }

}  // namespace tensorcas
