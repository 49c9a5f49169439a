#pragma once

// The state of a store is what its log says: which packs there are, and what each name points at.
// LogState holds all the rules by which a record or a summary changes that state. A subclass only
// keeps the result, either in memory (ReplayedLog) or in LMDB (Index).

#include <optional>

#include "store/log/log_tail.h"

namespace tensorcas {

class LogState {
 public:
  virtual ~LogState() = default;

  virtual std::optional<PackStatus> find_pack(const PackId& id) = 0;
  virtual std::optional<NameRecord> find_name(const Name& name) = 0;
  virtual std::vector<PackStatus> all_packs() = 0;
  /// Oldest first.
  virtual std::vector<NameRecord> all_names() = 0;
  /// Empty if the snapshot has no manifest.
  virtual ManifestPages find_manifest(const Address& snapshot) = 0;

 protected:
  /// Applies all that lies after the position, and moves the position on.
  void apply(const LogTail& tail, LogPosition& position);
  /// Returns the packs, the names and their manifests, with the latest checksum and fences.
  Summary summarize(const LogPosition& position);

 private:
  void apply(const LogRecord& record, LogPosition& position);
  void restore(const Summary& summary);
  void move_pack(const PackRef& ref, PackStatus::State state, std::uint64_t record,
                 bool is_bulk = false);

  virtual void set_pack(const PackStatus& status) = 0;
  /// The objects in the pack's table count from now on. They may have counted before.
  virtual void add_objects_of(const PackStatus& pack) = 0;
  virtual void drop_objects_of(const PackStatus& pack) = 0;
  /// The name becomes the newest of all, unless it keeps its place.
  virtual void set_name(const NameRecord& record, bool keeps_place) = 0;
  virtual void remove_name(const Name& name) = 0;
  virtual void set_manifest(const AddManifest& manifest) = 0;
  virtual void write_off(const Address& /*address*/, std::uint64_t /*record*/) {}
  virtual void note_lost_records(std::uint64_t /*record*/) {}
  /// These two are called after the changes of a record or a summary.
  virtual void after_record(const LogRecord& /*record*/) {}
  virtual void after_summary(const Summary& summary) = 0;
};

}  // namespace tensorcas
