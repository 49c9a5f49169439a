#include "support/fork.h"

#include <pthread.h>

#include <mutex>
#include <unordered_set>

namespace tensorcas {
namespace {

struct Forks {
  std::atomic<std::uint64_t> depth = 0;
  std::unique_ptr<std::shared_mutex> delay = std::make_unique<std::shared_mutex>();
  std::mutex mutex;  // Taken only while delaying, so it is free at a fork.
  std::unordered_set<const AtFork*> actions;
};

Forks& forks();

void before_fork() {
  forks().delay->lock();
  for (const AtFork* action : forks().actions) action->run_if(AtFork::When::kBefore);
}

void in_parent() { forks().delay->unlock(); }

void in_child() {
  ++forks().depth;
  // The lock knows its owner by a thread id that has just changed, so it cannot be unlocked.
  [[maybe_unused]] const auto* locked = forks().delay.release();
  forks().delay = std::make_unique<std::shared_mutex>();
  for (const AtFork* action : forks().actions) action->run_if(AtFork::When::kInChild);
  forks().actions.clear();
}

Forks& forks() {
  static auto& instance = *[] {  // Never destroyed: saves finish during exit.
    pthread_atfork(before_fork, in_parent, in_child);
    return new Forks;
  }();
  return instance;
}

}  // namespace

std::uint64_t fork_depth() { return forks().depth; }

std::shared_lock<std::shared_mutex> delay_fork() { return std::shared_lock(*forks().delay); }

AtFork::AtFork(When when, std::function<void()> action) : when_(when), action_(std::move(action)) {
  const auto delay = delay_fork();
  const std::lock_guard lock(forks().mutex);
  forks().actions.insert(this);
}

AtFork::~AtFork() {
  const auto delay = delay_fork();
  const std::lock_guard lock(forks().mutex);
  forks().actions.erase(this);
}

}  // namespace tensorcas
