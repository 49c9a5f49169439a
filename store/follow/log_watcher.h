#pragma once

// A LogWatcher polls a store for commits, and sits out the times when it cannot be reached. It
// serves one thread at a time.

#include "store/context/store_context.h"

namespace tensorcas {

/// Throws an IoError that counts as an outage if the store's folder has been moved, deleted or
/// unmounted. Using the store would make a new folder in its place.
void expect_in_place(const StoreContext& store);

class LogWatcher {
 public:
  using Clock = std::chrono::steady_clock;

  LogWatcher(const StoreContext& store, WatchOptions options);

  /// Calls `look` once for each poll until it returns true, and then returns true too. The last
  /// look comes when the time is up or it is told to stop, and only there does an outage throw.
  bool poll(Clock::time_point deadline, const Hooks& hooks,
            const std::function<bool(bool is_last)>& look);

  /// Says how far the caller has dealt with the log, or that it has to look at all of it again.
  void mark(const std::optional<LogPosition>& position);

  /// Whether the log may have gone on beyond the mark. At a URL this is one request, which may
  /// overlook a commit that a later call finds. If it `must_be_sure`, it makes two.
  bool has_news(Backend& files, bool must_be_sure);

  bool should_stop() const { return options_.should_stop && options_.should_stop(); }
  void warn(const std::string& message) const {
    if (options_.warn) options_.warn(message);
  }

 private:
  void pause(Clock::time_point deadline, const Hooks& hooks) const;

  const StoreContext& store_;
  WatchOptions options_;
  std::optional<LogPosition> mark_;
  unsigned idle_polls_ = 0;
  bool is_out_ = false;
};

}  // namespace tensorcas
