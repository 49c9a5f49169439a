#pragma once

// What lets a process fork while other threads use a store: the child holds none of its files, and
// waits on none of its locks.

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <shared_mutex>

namespace tensorcas {

/// How many forks lie between the program's start and this process.
std::uint64_t fork_depth();

/// Keeps fork() waiting while it is held, so hold it briefly. Any number may be held at once.
[[nodiscard]] std::shared_lock<std::shared_mutex> delay_fork();

/// Runs a function at each fork() for as long as this exists. Nobody is delaying the fork then.
class AtFork {
 public:
  enum class When { kBefore, kInChild };

  AtFork(When when, std::function<void()> action);
  AtFork(const AtFork&) = delete;
  AtFork& operator=(const AtFork&) = delete;
  ~AtFork();

  void run_if(When now) const {
    if (now == when_) action_();
  }

 private:
  When when_;
  std::function<void()> action_;
};

/// A T that is made on first use in each process. A child never touches its parent's, whose locks
/// may belong to threads that it does not have. Thread-safe.
template <class T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (is_ours(instance_)) delete instance_.load();
  }

  T& get() {
    for (Instance* seen = instance_; !is_ours(seen);) {
      auto* fresh = new Instance{.inherited = seen};
      if (instance_.compare_exchange_strong(seen, fresh)) break;
      delete fresh;
    }
    return instance_.load()->value;
  }

 private:
  struct Instance {
    std::uint64_t depth = fork_depth();
    Instance* inherited = nullptr;  // Reachable, for leak checkers.
    T value{};
  };

  static bool is_ours(const Instance* instance) {
    return instance != nullptr && instance->depth == fork_depth();
  }

  std::atomic<Instance*> instance_ = nullptr;
};

}  // namespace tensorcas
