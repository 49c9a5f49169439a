#pragma once

// This is how a host catches up with the log. It gets the records after its position or, if those
// have been deleted, the summary that replaced them. It never gets a record that a paused writer
// made under a number that had been used before.

#include "store/log/log_position.h"
#include "tensorcas/backend.h"

namespace tensorcas {

struct LogTail {
  /// Either this is set, or there may be records.
  std::optional<Summary> summary{};
  std::vector<LogRecord> records{};
  bool reaches_the_end = false;
  /// Somebody has deleted the fences by mistake. The next commit should announce another.
  bool lacks_a_fence = false;
};

struct TailOptions {
  /// The log is known to reach at least this far.
  std::uint64_t known_last = 0;
  /// If there is no new record, this spares the look at a fence. It is for a caller that is going
  /// to commit, which looks at one anyway.
  bool trusts_an_empty_tail = false;
  /// Whether to give a file that seems missing the time to show up.
  bool waits = true;
};

/// Throws CorruptError if the next record is lost.
LogTail read_log_after(Backend& backend, const LogPosition& position, TailOptions options);

/// Whether any of the position's fences exists.
bool has_fence(Backend& backend, const LogPosition& position);

/// Nothing if no record after the position has been deleted so far. Otherwise a summary that is
/// further on.
std::optional<Summary> summary_if_overtaken(Backend& backend, const LogPosition& position);

}  // namespace tensorcas
