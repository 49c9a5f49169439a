#pragma once

// A GcPlan lists the copies that gc keeps: one of each object that a name reaches, and for each
// kept delta one of its base, at a lower depth. Everything else is garbage.
//
// A copy that has a duplicate is kept only after it has been read and checked. What is left of an
// object that repair has written off stays where it is, in case it heals, and so does all that it
// may need.

#include "store/log/replayed_log.h"
#include "store/maintenance/thread_pool.h"

namespace tensorcas {

class GcPlan {
 public:
  /// Empty, until extend().
  GcPlan(const ReplayedLog& log, ThreadPool& pool, PackSet pinned = {})
      : log_(log), pool_(pool), began_at_(log.position()), pinned_(std::move(pinned)) {}

  /// Adds what the log's names need now, and lets go of nothing. Throws CorruptError if an
  /// object has no sound copy and is not written off, and must not be used after that.
  void extend();
  /// Whether another gc has dropped something that this one meant to keep.
  bool is_stale() const;

  /// The log's position when this was made. Later packs were not considered for every object.
  std::uint64_t began_at() const { return began_at_; }
  const ReplayedLog& log() const { return log_; }
  /// The copy to read the object from, or null if none is kept.
  const StoredCopy* copy_of(const Address& address) const;
  /// An object that is kept but not named is only a base of deltas.
  bool is_named(const Address& address) const;
  /// In the order in which they lie.
  std::vector<const StoredCopy*> kept_in(const LoggedPack& pack) const;
  std::uint64_t kept_bytes_in(const LoggedPack& pack) const;
  /// Whether the pack must stay as it is.
  bool pins(const LoggedPack& pack) const {
    return pack.added <= pinned_until_ || pinned_.contains(&pack);
  }

  /// The stored and the decoded bytes of a kept copy. Throws CorruptError unless they are right.
  PackReader::Fetched read(const StoredCopy& copy, PackReader& reader) const;

 private:
  /// An object is known by its id in the log's table, and a name by its position in names_.
  using Id = std::uint32_t;
  static constexpr Id kNone = UINT32_MAX;
  struct KeptObject {
    Id copy = kNone;  ///< The kept one with the lowest depth.
    Id needed_by = 0;
  };

  /// Adds the object to `pending`, unless it is named already.
  void reach(const Address& address, Id name, std::vector<Id>& pending);
  /// Chooses copies for these, and returns those of their children that are new.
  std::vector<Id> follow(std::span<const Id> ids, std::vector<Id>& reached);
  void keep_with_bases(std::span<const Id> reached);
  /// Of the copy that is chosen for the object. kNone if that is whole.
  Id base_of(Id id) const;
  void keep_manifest(const ManifestPages& root);
  void keep(const StoredCopy& copy);
  void pin_remains(const Address& address);
  [[noreturn]] void refuse(const Address& address, Id name) const;

  const ReplayedLog& log_;
  const ObjectTable& table_ = log_.objects();
  ThreadPool& pool_;
  std::uint64_t began_at_;
  std::vector<std::string> names_;
  std::map<Address, Id> written_off_;
  std::unordered_set<Address> manifests_;
  PackSet pinned_;
  std::uint64_t pinned_until_ = 0;
  std::deque<KeptObject> objects_;  // By id, as is the next.
  std::vector<bool> is_named_;
  std::vector<bool> is_kept_;  // By the number of the copy.
  std::unordered_map<const LoggedPack*, std::uint64_t> kept_bytes_;
};

}  // namespace tensorcas
