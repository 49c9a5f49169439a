#pragma once

// The last step of a save: making it part of the store. One record adds the new packs and sets the
// names. Before each attempt at that record, a Committer checks that gc has taken nothing that the
// save needs, so a snapshot is either whole or not there.
//
// When many processes save one snapshot, each calls hand_over() for its packs, and one adopts
// them.

#include "store/write/deduplicator.h"
#include "store/write/pack_writer.h"

namespace tensorcas {

/// All that another process needs to commit what this one has written.
struct PreparedPacks {
  MarkerInfo marker{};
  std::vector<PackRef> written{};
  std::vector<ReusedPack> reused{};
};

/// Runs a save again when gc has taken something from under it.
template <class Attempt>
auto retry_on_conflict(const Attempt& attempt) {
  constexpr int kAttempts = 3;
  for (int count = 1;; ++count) {
    try {
      return attempt();
    } catch (const ConflictError&) {
      if (count == kAttempts) throw;
    }
  }
}

/// For one thread, once the others have finished writing.
class Committer {
 public:
  Committer(Backend& backend, IndexedLog& log, Marker& marker, Deduplicator& held,
            PackWriter& packs)
      : backend_(backend), log_(log), marker_(marker), held_(held), packs_(packs) {}

  /// Waits until all that was written is durable. Returns the size of the packs to be committed.
  /// With `may_inline`, a small pack waits for commit() instead, and shares a file with its record.
  std::uint64_t flush(bool may_inline);
  /// Follows flush(). It throws ConflictError if a held object has vanished, and `what` then names
  /// the save in the message.
  void commit(const std::string& what, const Decide& decide,
              const std::optional<AddManifest>& manifest = {});
  /// For a save that is not going to commit. The next one then need not find the damage again.
  void log_damage();

  /// Follows flush(), in the place of commit(). gc spares the packs for as long as the marker
  /// lives.
  PreparedPacks hand_over(const std::string& what);
  /// Holds the objects of other writers, whose packs commit() then adds with its own.
  void adopt(std::span<const PreparedPacks> others, std::span<const Address> objects);

 private:
  /// Looks at the files of the reused packs, and keeps them from being purged for their age.
  void visit_reused_packs();
  /// Returns the packs to revive, or throws ConflictError.
  std::vector<PackRef> confirm(const std::string& what);
  /// The first that is missing, if any.
  std::optional<PackRef> find_missing(std::span<const PackRef> packs,
                                      std::chrono::milliseconds lag);

  Backend& backend_;
  IndexedLog& log_;
  Marker& marker_;
  Deduplicator& held_;
  PackWriter& packs_;
  std::uint64_t began_at_ = marker_.position();  // Of the earliest writer.
  std::vector<PackRef> written_;
  std::vector<PackRef> others_packs_;
  std::vector<MarkerInfo> others_markers_;
};

}  // namespace tensorcas
