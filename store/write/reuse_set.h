#pragma once

// A ReuseSet remembers the stored objects that a save counts on instead of writing them again, and
// the packs that hold them. gc may take those packs while the save runs, so the commit confirms
// each one. It serves one thread at a time.

#include <map>
#include <set>
#include <span>
#include <unordered_set>
#include <vector>

#include "store/index/indexed_log.h"
#include "store/read/pack_reader.h"

namespace tensorcas {

struct ReusedPack {
  PackId id{};
  /// Whether it was suspect already when it was reused. If so, what is needed of it has been read.
  std::uint64_t was_suspect = 0;

  friend auto operator<=>(const ReusedPack&, const ReusedPack&) = default;
};

class ReuseSet {
 public:
  /// `began_at` is the position of the save's marker. Packs that were retired by then count as
  /// gone, since gc will not wait for this save before it deletes them.
  ReuseSet(IndexedLog& log, Locator& locator, Backend& backend, std::uint64_t began_at)
      : log_(log), locator_(locator), backend_(backend), began_at_(began_at) {}

  /// Reuses the objects that the store has. Returns where each lies, or nothing if it is missing.
  std::vector<std::optional<Location>> reuse(std::span<const Address> addresses);
  /// Takes that back for one that has turned out to be damaged.
  void give_up(const Address& address) { given_up_.insert(address); }
  std::size_t size() const { return objects_.size(); }
  /// Where the reused objects lie now.
  std::vector<ManifestRow> rows();

  /// A way to read the object that could be reused.
  std::optional<Location> find(const Address& address);
  /// The same for the base of this delta.
  std::optional<Location> find_base(const Slot& delta);
  /// Reuses what find() gave, or one of its bases, as the base of a new delta.
  void reuse_base(const Address& address, const Location& location);

  /// In a remote store, reuse() looks at no file. This looks at them all at once, and returns the
  /// reused packs that are missing or broken.
  std::vector<PackId> broken_packs();
  /// Spares that look for packs which this save has had one at.
  void note_intact(std::span<const PackId> packs) { intact_.insert(packs.begin(), packs.end()); }
  /// As of the last confirm().
  std::vector<ReusedPack> packs() const;
  /// Adds packs that another writer has confirmed. If one of those goes, no other can replace it.
  void adopt(std::span<const ReusedPack> packs);

  /// Checks everything against the log as it is now, and turns to other copies where gc has moved
  /// some. Returns the retired packs that the commit must revive, or nothing if an object is gone.
  std::optional<std::vector<PackRef>> confirm();

 private:
  /// From the best to the worst.
  enum class Standing { kLive, kJustRetired, kRetired, kGone };
  struct Pack {
    Standing standing = Standing::kGone;
    PackRef ref{};
    bool is_suspect = false;
    bool reused = false;
  };

  Pack& pack(const PackId& id);
  Standing standing(const Location& location);
  bool may_be_sound(const Address& address, const Location& location);
  /// Null if none stands as well as `worst`.
  const Location* best(const Address& address, const std::vector<Location>& locations,
                       Standing worst);
  void reuse(const Location& location);
  /// If there are `depths`, each object needs a copy that is no deeper than its own.
  bool reuse_again(std::span<const Address> addresses, std::span<const std::uint8_t> depths);

  IndexedLog& log_;
  Locator& locator_;
  Backend& backend_;
  std::uint64_t began_at_;
  std::unique_ptr<PackReader> reader_;
  std::map<PackId, Pack> packs_;
  std::vector<Address> objects_;
  std::vector<Address> bases_;
  std::vector<std::uint8_t> base_depths_;
  std::unordered_set<Address> given_up_;
  std::set<ReusedPack> adopted_;
  std::set<PackId> intact_;
};

}  // namespace tensorcas
