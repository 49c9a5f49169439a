#pragma once

// This finds the files that writers have left behind when they died or gave up, and tells them from
// those of writers that are still at work.

#include "store/log/marker.h"
#include "store/log/replayed_log.h"

namespace tensorcas {

struct Leftovers {
  /// Catches the log up.
  Leftovers(Backend& backend, ReplayedLog& log, std::chrono::seconds grace = kDefaultGrace);

  /// Published but never committed. The log must drop them first, in case their writer lives.
  std::vector<PackRef> packs;
  /// Half-written files, and after them the markers that explain all these. With their sizes.
  std::vector<std::pair<std::string, std::uint64_t>> files;
  /// Packs that neither a record nor a marker explains. If the log has lost its last records,
  /// they hold the only copy of those saves.
  std::vector<PackRef> unexplained;
};

/// The packs with anything that objects in these unknown ones refer to. If the end of the log is
/// lost, repair needs them.
PackSet packs_needed_by(std::span<const PackRef> unknown, Backend& backend, const ReplayedLog& log);

}  // namespace tensorcas
