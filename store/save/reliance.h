#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "store/catalog.h"
#include "store/load/pack_reader.h"

namespace tensorcas {

struct TrustedPack {
  PackId id{};
  std::uint8_t was_suspect = 0;  ///< Then what is needed of it has been read.

  friend auto operator<=>(const TrustedPack&, const TrustedPack&) = default;
};

/// The stored objects that a save counts on instead of writing them. It reads those in suspect
/// packs first. Not thread-safe.
class Reliance {
 public:
  /// Packs that were retired by the record `began_at` count as gone, since gc will not wait for
  /// this save before it deletes them.
  Reliance(Catalog& catalog, Backend& backend, std::uint64_t began_at)
      : catalog_(catalog), backend_(backend), began_at_(began_at) {}

  /// Counts on the objects that the store has. Returns a flag for each, set if it is missing.
  std::vector<std::uint8_t> count_on(std::span<const Address> addresses);

  /// A way to read the object that could be counted on.
  std::optional<Source> find(const Address& address);
  /// Counts on a whole copy that find() gave, as the base of a new delta.
  void count_on_base(const Address& address, const Copy& copy);

  /// For a remote store, where count_on() looks at no file: the packs that it counts on and that
  /// are missing or broken.
  std::vector<PackId> broken_packs();
  /// As of the last confirm().
  std::vector<TrustedPack> packs() const;
  /// Counts on packs that another writer has confirmed. It cannot turn to others for those.
  void take_over(std::span<const TrustedPack> packs);

  /// Checks everything against the catalog as it is now, and turns to other copies where gc has
  /// moved some. Returns the retired packs that the commit must revive, or nothing if an object is
  /// gone.
  std::optional<std::vector<PackRef>> confirm();

 private:
  /// From the best to the worst.
  enum class Standing { kLive, kJustRetired, kRetired, kGone };
  struct Pack {
    Standing standing = Standing::kGone;
    PackRef ref{};
    bool is_suspect = false;
    bool counted_on = false;
  };

  Pack& pack(const PackId& id);
  Standing standing(const Source& source);
  bool may_be_sound(const Address& address, const Source& source);
  /// Null if none stands as well as `worst`.
  const Source* best(const Address& address, const std::vector<Source>& sources, Standing worst);
  void count_on(const Source& source);
  std::vector<std::vector<Source>> sources_of(std::span<const Address> addresses);
  bool count_again(std::span<const Address> addresses, bool as_bases);

  Catalog& catalog_;
  Backend& backend_;
  std::uint64_t began_at_;
  std::unique_ptr<PackReader> reader_;
  std::map<PackId, Pack> packs_;
  std::vector<Address> objects_;
  std::vector<Address> bases_;
  std::set<TrustedPack> taken_over_;
};

}  // namespace tensorcas
