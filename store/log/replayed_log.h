#pragma once

// A ReplayedLog is the whole state of a store in memory, read from the log and the packs' tables.
// gc, check and repair work on one, because what deletes or judges data must not trust the index.
//
// References to its packs and objects stay valid as it catches up. Many threads may read it at
// once, while none calls a method that changes it.

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "store/log/commit.h"
#include "store/log/log_state.h"
#include "store/log/object_table.h"

namespace tensorcas {

using PackSet = std::unordered_set<const LoggedPack*>;

struct ReplayOptions {
  /// Otherwise a record that has no sound copy is a CorruptError.
  bool skips_lost_records = false;
  /// Without the tables it knows no objects.
  bool reads_tables = true;
};

class ReplayedLog final : public LogState {
 public:
  struct Named {
    NameRecord record;
    std::uint64_t sequence;  ///< Higher for one that was set later.
  };
  /// By space and text.
  using Names = std::map<std::pair<std::string, std::string>, Named>;
  struct LostRecords {
    std::uint64_t first;
    std::uint64_t last;
  };

  explicit ReplayedLog(Backend& backend, ReplayOptions options = {});

  /// Reads the new records. Returns whether one dropped a pack, which would explain a missing file.
  bool catch_up();
  /// catch_up(), for a caller that has met damage. On a shared file system a pack can be gone
  /// before the record that dropped it shows, so this then waits for that record.
  bool catch_up_on_missing_packs();
  /// Commits as commit.h describes, and applies the new record. Returns false if there was none.
  bool commit(const PrepareChanges& prepare);

  /// Frees the memory for the objects of dropped packs, if those are many. It reads the other
  /// tables again, so no reference to an object stays valid.
  void forget_dropped_objects();

  /// The number of the last record that it has read.
  std::uint64_t position() const { return position_.record; }
  std::optional<PackStatus> find_pack(const PackId& id) override;
  std::optional<NameRecord> find_name(const Name& name) override;
  std::vector<PackStatus> all_packs() override;
  std::vector<NameRecord> all_names() override { return names_in_order(); }
  ManifestPages find_manifest(const Address& snapshot) override { return manifest_of(snapshot); }

  const Names& names() const { return names_; }
  /// Oldest first.
  std::vector<NameRecord> names_in_order() const;
  ManifestPages manifest_of(const Address& snapshot) const;
  const std::map<PackId, LoggedPack>& packs() const { return packs_; }
  const ObjectTable& objects() const { return objects_; }
  std::vector<const StoredCopy*> copies(const Address& address) const {
    return objects_.copies_of(address);
  }

  /// The number of the latest summary that it has read or made, or 0.
  std::uint64_t summarized() const { return summarized_; }
  /// All that may still exist, oldest first.
  const std::vector<Fence>& fences() const { return fences_; }
  std::uint64_t first_fenced() const { return first_fenced_; }
  bool lacks_a_fence() const { return lacks_a_fence_; }
  /// These say that a file is gone, so that the next summary can leave it out.
  void note_deleted(const PackId& id) { packs_.at(id).is_deleted = true; }
  void note_deleted(const Fence& fence);
  /// The state after the last record. It may be stored only if that record announced a fence.
  Summary make_summary();
  void note_summarized() { summarized_ = position(); }

  const std::vector<LostRecords>& lost_records() const { return lost_records_; }
  void forget_lost_records() { lost_records_.clear(); }
  /// Whether repair has given the object up, and no pack has brought it since.
  bool is_written_off(const Address& address) const { return written_off_.contains(address); }
  std::uint64_t written_off_at(const Address& address) const { return written_off_.at(address); }
  /// It knows that only back to the latest summary.
  bool was_ever_named(const Address& address) const { return ever_named_.contains(address); }

 private:
  void set_pack(const PackStatus& status) override;
  void add_objects_of(const PackStatus& pack) override {
    unread_.push_back(&packs_.at(pack.ref.id));
  }
  void drop_objects_of(const PackStatus& /*pack*/) override { has_dropped_ = true; }
  void set_name(const NameRecord& record, bool keeps_place) override;
  void remove_name(const Name& name) override { names_.erase({name.space, name.text}); }
  void set_manifest(const AddManifest& manifest) override {
    manifests_[manifest.snapshot] = manifest.pages;
  }
  void write_off(const Address& address, std::uint64_t record) override {
    written_off_[address] = record;
  }
  void after_record(const LogRecord& record) override;
  void after_summary(const Summary& summary) override;

  /// Returns whether it has reached the end of the log.
  bool read_some();
  void skip_lost_records();
  void read_new_tables();
  void read_tables(std::span<LoggedPack* const> packs);

  Backend& backend_;
  ReplayOptions options_;
  std::uint64_t known_last_;
  LogPosition position_;
  bool lacks_a_fence_ = false;
  std::uint64_t summarized_ = 0;
  std::uint64_t first_fenced_ = 0;
  std::vector<Fence> fences_;
  std::deque<std::uint64_t> checksums_;
  std::uint64_t names_set_ = 0;
  std::vector<LoggedPack*> unread_;
  bool has_dropped_ = false;
  std::vector<LostRecords> lost_records_;
  std::unordered_map<Address, std::uint64_t> written_off_;
  std::unordered_set<Address> ever_named_;
  std::unordered_map<Address, ManifestPages> manifests_;
  Names names_;
  std::map<PackId, LoggedPack> packs_;
  ObjectTable objects_;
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
