#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "store/format/log.h"

namespace tensorcas {

class PackWriter;
struct Repository;

/// The state of a store in memory, from its log and its packs' tables alone. What deletes data
/// must not depend on the index. Packs and objects keep their addresses as it catches up.
class Ledger {
 public:
  struct Pack {
    PackStatus status{};
    std::uint64_t added = 0;  ///< The first record to mention it.
    bool has_table = false;
    bool is_suspect = false;
    std::string table_problem{};

    const PackRef& ref() const { return status.pack; }
    bool is_live() const { return status.state == PackStatus::State::kLive; }
    bool is_retired() const { return status.state == PackStatus::State::kRetired; }
    bool is_dropped() const { return status.state == PackStatus::State::kDropped; }
  };
  using PackSet = std::unordered_set<const Pack*>;
  enum class Health : std::uint8_t { kUnread, kSound, kDamaged };
  /// One copy.
  struct Object {
    Object(const PackEntry& entry, const Pack& in, const Object* before)
        : address(entry.address), slot(entry.slot), pack(in), older(before) {}
    Copy copy() const { return {pack.ref().id, slot}; }

    Address address;
    Slot slot;
    const Pack& pack;
    const Object* older;
    mutable std::atomic<Health> health = Health::kUnread;
  };
  struct Named {
    NameRecord record;
    std::uint64_t sequence;  ///< Higher for one that was set later.
  };
  /// By space and text.
  using Names = std::map<std::pair<std::string, std::string>, Named>;

  /// What to do at a record that has no sound copy.
  enum class AtLoss { kThrow, kGoOn };

  explicit Ledger(Backend& backend, AtLoss at_loss = AtLoss::kThrow);

  /// Returns whether a pack was dropped meanwhile, which would explain a missing file.
  bool catch_up();
  /// catch_up(), for a caller that has met damage. On a shared file system a pack can be gone
  /// before the record that dropped it shows, so this then waits for that.
  bool catch_up_on_missing_packs();
  /// Appends the record after position(), if there are any changes. `prepare` runs again, after
  /// catching up, whenever another writer commits first.
  void commit(const std::function<std::vector<Change>()>& prepare);

  std::uint64_t position() const { return position_; }
  const Names& names() const { return names_; }
  const std::map<PackId, Pack>& packs() const { return packs_; }
  const std::deque<Object>& objects() const { return objects_; }
  const std::vector<std::uint64_t>& lost_records() const { return lost_records_; }
  /// For when they have been replaced.
  void forget_lost_records() { lost_records_.clear(); }
  /// Whether repair has given the object up, and no pack has brought it since.
  bool is_written_off(const Address& address) const { return written_off_.contains(address); }
  std::uint64_t written_off_at(const Address& address) const { return written_off_.at(address); }
  bool was_ever_named(const Address& address) const { return ever_named_.contains(address); }
  /// Those in live packs, then those in retired ones; newest first within each.
  std::vector<const Object*> copies(const Address& address) const;

 private:
  std::vector<LogRecord> next_records();
  /// Returns whether it drops a pack.
  bool apply(const Change& change, bool may_amend, std::vector<Pack*>& added);
  void read_tables(std::span<Pack* const> packs);
  void add_objects(Pack& pack, std::span<const PackEntry> table);

  Backend& backend_;
  AtLoss at_loss_;
  std::uint64_t known_last_;
  std::uint64_t position_ = 0;
  std::uint64_t names_set_ = 0;
  std::vector<std::uint64_t> lost_records_;
  std::unordered_map<Address, std::uint64_t> written_off_;
  std::unordered_set<Address> ever_named_;
  Names names_;
  std::map<PackId, Pack> packs_;
  std::deque<Object> objects_;
  std::pmr::monotonic_buffer_resource arena_;  // Millions of entries, which all go at once.
  std::pmr::unordered_map<Address, const Object*> newest_{&arena_};
};

/// The change for each of the packs that the log has not heard of. It hears of an uncommitted one
/// when its writer commits it, or when gc takes it for abandoned.
template <class PackChange>
std::vector<Change> for_unknown(std::span<const PackRef> packs, const Ledger& ledger) {
  std::vector<Change> changes;
  for (const PackRef& pack : packs) {
    if (!ledger.packs().contains(pack.id)) changes.emplace_back(PackChange{pack});
  }
  return changes;
}

/// Commits the packs of additional copies that `fill` writes, and returns them.
std::vector<PackRef> add_copies(Ledger& ledger, const Repository& repository,
                                const std::function<void(PackWriter&)>& fill);

}  // namespace tensorcas
