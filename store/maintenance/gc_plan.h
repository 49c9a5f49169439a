#pragma once

// A GcPlan lists the copies that gc keeps: one of each object that a name reaches, and a whole one
// of each base that those need. Everything else is garbage.
//
// A copy that has a duplicate is kept only after it has been read and checked. What is left of an
// object that repair has written off stays where it is, in case it heals, and so does all that it
// may need.

#include "store/log/replayed_log.h"
#include "store/maintenance/thread_pool.h"

namespace tensorcas {

class GcPlan {
 public:
  using Object = ReplayedLog::Object;
  struct KeptObject {
    const Object* copy = nullptr;
    const Name* needed_by = nullptr;
    bool is_named = false;  ///< Otherwise only deltas keep it alive.
  };
  struct Kept {
    std::vector<const Object*> objects{};
    std::uint64_t bytes = 0;
  };

  /// Empty, until extend().
  GcPlan(const ReplayedLog& log, ThreadPool& pool, ReplayedLog::PackSet pinned = {})
      : log_(log), pool_(pool), began_at_(log.position()), pinned_(std::move(pinned)) {}

  /// Adds what the log's names need now, and lets go of nothing. Throws CorruptError if an
  /// object has no sound copy and is not written off, and must not be used after that.
  void extend();
  /// Whether another gc has dropped something that this one meant to keep.
  bool is_stale() const;

  /// The log's position when this was made. Later packs were not considered for every object.
  std::uint64_t began_at() const { return began_at_; }
  const std::unordered_map<Address, KeptObject>& objects() const { return objects_; }
  bool is_named(const Address& address) const;
  const Kept& kept_in(const ReplayedLog::Pack& pack) const;
  /// Whether the pack must stay as it is.
  bool pins(const ReplayedLog::Pack& pack) const {
    return pack.added <= pinned_until_ || pinned_.contains(&pack);
  }

  /// The stored and the decoded bytes of a kept copy. Throws CorruptError unless they are right.
  std::pair<ByteSpan, ByteSpan> read(const Object& copy, PackReader& reader) const;

 private:
  struct Need {
    Address address;
    const Name* needed_by;
    const Object* copy = nullptr;
    std::vector<Address> children{};
  };

  std::vector<Need> follow(std::vector<Need> needs, std::vector<Address>& reached);
  void choose(std::span<Need> needs, bool as_bases);
  void pin_remains(const Address& address);
  void keep_with_bases(std::span<const Address> reached);

  const ReplayedLog& log_;
  ThreadPool& pool_;
  std::uint64_t began_at_;
  std::deque<Name> names_;
  std::vector<Need> written_off_;
  ReplayedLog::PackSet pinned_;
  std::uint64_t pinned_until_ = 0;
  std::unordered_map<Address, KeptObject> objects_;
  std::unordered_map<const ReplayedLog::Pack*, Kept> kept_;
};

}  // namespace tensorcas
