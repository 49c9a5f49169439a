#pragma once

// These functions decide what a new chunk is the difference from, and when it is stored whole
// again.
//
// A delta may rest on a delta, as long as decoding the whole chain stays within a budget. Sparse
// deltas are cheap to apply, so each rests on its parent, which is what a follower holds. Only two
// dense ones fit, so those skip: saves 1, 3, 6, 10, 15 and so on rest on the whole copy, and each
// of the others on the latest of those.

#include "store/format/pack.h"

namespace tensorcas {

/// Smaller chunks are always stored whole.
inline constexpr std::size_t kSmallestDelta = 2048;

/// A stored chunk that a new one descends from: the one that was in the same place in the parent
/// snapshot, or one of the bases of that.
struct ParentChunk {
  Address address;
  Location location;

  /// Number 0 is this chunk itself, and number `location.bases.size()` is whole.
  ParentChunk ancestor(std::size_t number) const {
    return {location.address_at(number, address), location.from(number)};
  }
};

/// The ancestor to try a delta against. Nothing if the child should end the chain, and be whole.
/// With `most_depth`, chains are shorter than the budget allows.
std::optional<ParentChunk> choose_base(const ParentChunk& parent, Elements elements,
                                       std::uint32_t most_depth = kMostDepth);

/// Whether a delta with this slot could be decoded quickly enough on top of that base.
bool may_rest_on(const Location& base, const Slot& delta);

/// That of a child that is stored whole although it resembles its parent.
Lineage lineage_of_whole(const ParentChunk& parent, Elements elements);

/// Judges a delta from any of the parent's ancestors by the sizes in its slot. The result is
/// nothing if the chunks have too little in common, and has an empty run if the child should be
/// whole.
std::optional<Lineage> judge_delta(const ParentChunk& parent, const ParentChunk& base,
                                   const Slot& delta, Elements elements);

// A run ends when its deltas have grown. They hardly grow if the values once jumped away from the
// base, as when a run's first checkpoint rests on another model. The next two functions find that.

/// Whether a delta that has been accepted is worth comparing with one from the parent. That costs a
/// read, so this says yes more and more rarely.
bool has_stopped_growing(const ParentChunk& parent, const ParentChunk& base, const Slot& delta);

/// Whether the child should be whole instead, given how many bits of each element a delta from the
/// parent would save. If so, the result is its lineage, which starts a new history.
std::optional<Lineage> judge_fresh_start(const Address& child, const ParentChunk& base,
                                         const Slot& delta, double saved_bits);

}  // namespace tensorcas
