#pragma once

// gc frees the garbage in a pack by copying the rest into a new one, which is called repacking.
// This chooses the packs for which that is worth the writing.

#include "store/log/replayed_log.h"

namespace tensorcas {

struct PackUse {
  const LoggedPack* pack = nullptr;
  std::uint64_t kept_bytes = 0;
  bool may_move = true;

  std::uint64_t waste() const { return pack->object_bytes - kept_bytes; }
};

/// Picks the damaged packs, the sparsest until the rest hold little garbage, and then the small
/// ones. Those added after the record `merge_until` are not picked for being small. It also picks
/// packs that have no parity, up to `old_bytes` of them.
std::vector<PackUse> worth_repacking(std::vector<PackUse> packs, std::uint64_t merge_until,
                                     std::uint64_t old_bytes);

}  // namespace tensorcas
