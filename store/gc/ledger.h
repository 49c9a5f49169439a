#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <unordered_map>

#include "store/log.h"

namespace tensorcas {

/// The state of a store in memory, from its log and its packs' tables alone. What deletes data
/// must not depend on the index. Packs and objects keep their addresses as it catches up.
class Ledger {
 public:
  struct Pack {
    PackStatus status{};
    std::uint64_t added = 0;  ///< The first record to mention it.
    bool has_table = false;

    const PackRef& ref() const { return status.pack; }
    bool is_live() const { return status.state == PackStatus::State::kLive; }
    bool is_retired() const { return status.state == PackStatus::State::kRetired; }
    bool is_dropped() const { return status.state == PackStatus::State::kDropped; }
  };
  /// One copy.
  struct Object {
    Object(const PackEntry& entry, const Pack& in, const Object* before)
        : address(entry.address), slot(entry.slot), pack(in), older(before) {}
    Copy copy() const { return {pack.ref().id, slot}; }

    Address address;
    Slot slot;
    const Pack& pack;
    const Object* older;
    mutable std::atomic<bool> verified = false;
  };
  /// By space and text.
  using Names = std::map<std::pair<std::string, std::string>, Address>;

  /// Throws CorruptError, as catch_up() does, at a gap in the log or a damaged record.
  explicit Ledger(Backend& backend);

  /// Returns whether a pack was dropped meanwhile, which would explain a missing file.
  bool catch_up();
  /// Appends the record after position(), or returns false if another writer did. Catches up.
  bool try_commit(std::span<const Change> changes);

  std::uint64_t position() const { return position_; }
  const Names& names() const { return names_; }
  const std::map<PackId, Pack>& packs() const { return packs_; }
  /// Those in live packs, then those in retired ones; newest first within each.
  std::vector<const Object*> copies(const Address& address) const;

 private:
  void read_table(Pack& pack);

  Backend& backend_;
  std::uint64_t known_last_;
  std::uint64_t position_ = 0;
  Names names_;
  std::map<PackId, Pack> packs_;
  std::deque<Object> objects_;
  std::unordered_map<Address, const Object*> newest_;
};

}  // namespace tensorcas
