#pragma once

// The state of a store is what its log says: which packs there are, and what each name points at.
// LogState::apply holds all the rules by which a record changes that state. A subclass only keeps
// the result, either in memory (ReplayedLog) or in LMDB (Index).

#include <optional>

#include "store/format/record.h"

namespace tensorcas {

/// What the log says about one pack.
struct PackStatus {
  /// gc first retires a pack that no name needs, and a save can still revive it. Later gc drops it.
  enum class State : std::uint8_t { kLive, kRetired, kDropped };

  PackRef ref{};
  std::uint64_t added = 0;  ///< The number of the first record that mentions it.
  std::uint64_t since = 0;  ///< The number of the record that gave it its state.
  State state = State::kLive;
  bool is_suspect = false;  ///< Whether damage has been found in it.

  bool is_live() const { return state == State::kLive; }
  bool is_retired() const { return state == State::kRetired; }
  bool is_dropped() const { return state == State::kDropped; }
};

class LogState {
 public:
  virtual ~LogState() = default;

  virtual std::optional<PackStatus> find_pack(const PackId& id) = 0;
  virtual std::optional<NameRecord> find_name(const Name& name) = 0;

 protected:
  /// The record must be the one after the last that was applied.
  void apply(const LogRecord& record);

 private:
  void move_pack(const PackRef& ref, PackStatus::State state, std::uint64_t record);

  virtual void set_pack(const PackStatus& status) = 0;
  /// The objects in the pack's table count from now on. They may have counted before.
  virtual void add_objects_of(const PackRef& pack) = 0;
  virtual void drop_objects_of(const PackRef& pack) = 0;
  /// The name becomes the newest of all, unless it keeps its place.
  virtual void set_name(const NameRecord& record, bool keeps_place) = 0;
  virtual void remove_name(const Name& name) = 0;
  virtual void write_off(const Address& /*address*/, std::uint64_t /*record*/) {}
  virtual void note_lost_records(std::uint64_t /*record*/) {}
};

}  // namespace tensorcas
