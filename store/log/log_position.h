#pragma once

// A LogPosition says how far a host has read the log, and which fences it knows.
//
// Old records are deleted, so a host that was paused could take a gap for the end of the log, or
// create a record under a number that was used before. Fences prevent both. A fence is a small file
// with a random name, which a record announces. While it exists, no later record has been deleted,
// and it is never created twice. So if a fence that a host knows still exists *after* the host has
// read or written records, those were the real ones. docs/protocol.md has the argument.

#include <array>

#include "store/format/summary.h"

namespace tensorcas {

struct LogPosition {
  std::uint64_t record = 0;
  std::uint64_t checksum = 0;
  /// The two newest, newest first. A store has none before its first commit in version 2.
  std::array<Fence, 2> fences{};

  bool is_fenced() const { return fences.front().record != 0; }
  void add_fence(const Fence& fence) { fences = {fence, fences.front()}; }
};

}  // namespace tensorcas
