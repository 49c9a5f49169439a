#pragma once

// The FingerprintQueue stores a process's fingerprints on a thread of its own, in the order of
// their calls. It puts all that are waiting into one commit, so that quick steps share its cost.

#include <condition_variable>
#include <mutex>

#include "clients/capture/fingerprint_nodes.h"
#include "tensorcas/hash.h"

namespace tensorcas::capture {

class FingerprintQueue {
 public:
  struct Job {
    Store store;
    NameRecord record;
    FingerprintKeys keys;
    std::uint64_t data_shapes;
    PendingDigests digests;
  };

  /// This process's. A child of fork() starts with an empty one.
  static FingerprintQueue& instance();

  /// Waits while the queue is full.
  void push(Job job, const Hooks& hooks);
  /// Waits for the jobs so far.
  void wait(const Hooks& hooks);
  std::vector<std::string> take_failures();

 private:
  void wait_until_done(std::uint64_t count, std::unique_lock<std::mutex>& lock, const Hooks& hooks);
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Job> waiting_;
  std::uint64_t pushed_ = 0;
  std::uint64_t done_ = 0;
  std::uint64_t wanted_ = 0;  ///< Somebody waits until so many are done.
  bool is_running_ = false;
  std::vector<std::string> failures_;
};

}  // namespace tensorcas::capture
