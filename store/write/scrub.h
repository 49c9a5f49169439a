#pragma once

// Deduplication lets one damaged chunk hurt every snapshot that shares it. So a save scrubs what it
// reuses: it reads all of the nodes and a share of the chunks, and writes again what is damaged.
// The saves of a run take turns, each with the share that has gone unread for longest.

#include <algorithm>

#include "store/format/pack.h"

namespace tensorcas {

class Scrub {
 public:
  /// This one reads the nodes alone.
  Scrub() = default;

  /// For storages of this total size. A small save reads all that it reuses. A server is less
  /// likely to rot than a disk, and charges for downloads, so there the share is smaller.
  Scrub(std::uint32_t turn, std::uint64_t bytes, bool is_remote)
      : turns_(std::clamp<std::uint64_t>(bytes / kShare, 1,
                                         is_remote ? kMostRemoteTurns : kMostTurns)),
        turn_(turn) {}

  bool is_due(const Copy& copy) const {
    if (copy.slot.form == Form::kNode) return true;
    // Neighbours have the same turn, so that they are read together.
    const std::uint64_t stretch =
        WireReader(copy.pack.random, "a pack's name").get<std::uint32_t>() +
        copy.slot.offset / kStretch;
    return turns_ > 0 && stretch % turns_ == turn_ % turns_;
  }

 private:
  static constexpr std::uint64_t kShare = std::uint64_t{4} << 20;
  static constexpr std::uint64_t kStretch = std::uint64_t{1} << 20;
  static constexpr std::uint64_t kMostTurns = 61;
  static constexpr std::uint64_t kMostRemoteTurns = 251;

  std::uint64_t turns_ = 0;
  std::uint64_t turn_ = 0;
};

}  // namespace tensorcas
