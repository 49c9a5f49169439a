#pragma once

#include "store/crew.h"
#include "store/ledger.h"

namespace tensorcas {

/// The copies that gc keeps: one of each object that a name reaches, and a whole one of each base
/// that those need. A copy that has a duplicate is kept only after it has been read and checked.
/// What is left of an object that repair has written off stays where it is, in case it heals, and
/// so does all that it may need.
class Selection {
 public:
  using Object = Ledger::Object;
  struct Keeper {
    const Object* copy = nullptr;
    const Name* needed_by = nullptr;
    bool is_named = false;  ///< Otherwise only deltas keep it alive.
  };
  struct Kept {
    std::vector<const Object*> objects{};
    std::uint64_t bytes = 0;
  };

  /// Empty, until extend().
  Selection(const Ledger& ledger, Crew& crew, Ledger::PackSet pinned = {})
      : ledger_(ledger), crew_(crew), began_at_(ledger.position()), pinned_(std::move(pinned)) {}

  /// Adds what the ledger's names need now, and lets go of nothing. Throws CorruptError if an
  /// object has no sound copy and is not written off, and must not be used after that.
  void extend();
  /// Whether another gc has dropped something that this one meant to keep.
  bool is_stale() const;

  /// The ledger's position when this was made. Later packs were not considered for every object.
  std::uint64_t began_at() const { return began_at_; }
  const std::unordered_map<Address, Keeper>& keepers() const { return keepers_; }
  bool is_named(const Address& address) const;
  const Kept& kept_in(const Ledger::Pack& pack) const;
  /// Whether the pack must stay as it is.
  bool pins(const Ledger::Pack& pack) const {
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

  const Ledger& ledger_;
  Crew& crew_;
  std::uint64_t began_at_;
  std::deque<Name> names_;
  std::vector<Need> written_off_;
  Ledger::PackSet pinned_;
  std::uint64_t pinned_until_ = 0;
  std::unordered_map<Address, Keeper> keepers_;
  std::unordered_map<const Ledger::Pack*, Kept> kept_;
};

}  // namespace tensorcas
