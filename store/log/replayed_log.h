#pragma once

// A ReplayedLog is the whole state of a store in memory, read from the log and the packs' tables.
// gc, check and repair work on one, because what deletes or judges data must not trust the index.
//
// References to its packs and objects stay valid as it catches up. Many threads may read it at
// once, while none calls a method that changes it.

#include <atomic>
#include <deque>
#include <map>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "store/log/commit.h"
#include "store/log/log_state.h"

namespace tensorcas {

class ReplayedLog final : public LogState {
 public:
  struct Pack : PackStatus {
    bool has_table = false;
    std::string table_problem{};  ///< Why it has none. Its objects then count as missing.
  };
  using PackSet = std::unordered_set<const Pack*>;

  enum class Health : std::uint8_t { kUnread, kSound, kDamaged };
  /// One stored copy of an object.
  struct Object {
    Object(const PackEntry& entry, const Pack& in, const Object* before)
        : address(entry.address), slot(entry.slot), pack(in), older(before) {}
    Copy copy() const { return {pack.ref.id, slot}; }

    Address address;
    Slot slot;
    const Pack& pack;
    const Object* older;  ///< The copy with the same address that was added before this one.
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

  explicit ReplayedLog(Backend& backend, AtLoss at_loss = AtLoss::kThrow);

  /// Reads the new records. Returns whether one dropped a pack, which would explain a missing file.
  bool catch_up();
  /// catch_up(), for a caller that has met damage. On a shared file system a pack can be gone
  /// before the record that dropped it shows, so this then waits for that record.
  bool catch_up_on_missing_packs();
  /// Commits as commit.h describes, and catches up with the result.
  void commit(const PrepareChanges& prepare);

  /// The number of the last record that it has read.
  std::uint64_t position() const { return position_; }
  std::optional<PackStatus> find_pack(const PackId& id) override;
  std::optional<NameRecord> find_name(const Name& name) override;
  const Names& names() const { return names_; }
  const std::map<PackId, Pack>& packs() const { return packs_; }
  const std::deque<Object>& objects() const { return objects_; }
  /// Those in live packs, then those in retired ones; newest first within each.
  std::vector<const Object*> copies(const Address& address) const;

  /// The numbers of the records that it had to skip.
  const std::vector<std::uint64_t>& lost_records() const { return lost_records_; }
  void forget_lost_records() { lost_records_.clear(); }
  /// Whether repair has given the object up, and no pack has brought it since.
  bool is_written_off(const Address& address) const { return written_off_.contains(address); }
  std::uint64_t written_off_at(const Address& address) const { return written_off_.at(address); }
  bool was_ever_named(const Address& address) const { return ever_named_.contains(address); }

 private:
  void set_pack(const PackStatus& status) override;
  void add_objects_of(const PackRef& pack) override { unread_.push_back(&packs_.at(pack.id)); }
  void drop_objects_of(const PackRef& /*pack*/) override { has_dropped_ = true; }
  void set_name(const NameRecord& record, bool keeps_place) override;
  void remove_name(const Name& name) override { names_.erase({name.space, name.text}); }
  void write_off(const Address& address, std::uint64_t record) override {
    written_off_[address] = record;
  }

  std::vector<LogRecord> next_records();
  void read_tables(std::span<Pack* const> packs);

  Backend& backend_;
  AtLoss at_loss_;
  std::uint64_t known_last_;
  std::uint64_t position_ = 0;
  std::uint64_t names_set_ = 0;
  std::vector<Pack*> unread_;
  bool has_dropped_ = false;
  std::vector<std::uint64_t> lost_records_;
  std::unordered_map<Address, std::uint64_t> written_off_;
  std::unordered_set<Address> ever_named_;
  Names names_;
  std::map<PackId, Pack> packs_;
  std::deque<Object> objects_;
  std::pmr::monotonic_buffer_resource arena_;  // Millions of entries, which all go at once.
  std::pmr::unordered_map<Address, const Object*> newest_{&arena_};
};

/// Makes a change of one kind for each of the packs that the log does not mention. It comes to
/// mention a new pack when its writer commits it, or when gc takes it for abandoned.
template <class PackChange>
std::vector<Change> for_unlogged(std::span<const PackRef> packs, const ReplayedLog& log) {
  std::vector<Change> changes;
  for (const PackRef& pack : packs) {
    if (!log.packs().contains(pack.id)) changes.emplace_back(PackChange{pack});
  }
  return changes;
}

}  // namespace tensorcas
