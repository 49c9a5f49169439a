#pragma once

// An Index gives meaning to the entries of the LMDB table, for the length of one transaction. They
// hold the state of the store after some record of its log, and where each object lies. All of it
// can be rebuilt from the log and the packs. keys.h lists the entries.

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "store/index/keys.h"
#include "store/index/names.h"
#include "store/log/log_state.h"
#include "tensorcas/store.h"

namespace tensorcas {

class Index final : public LogState {
 public:
  /// The first entry: how far the index has read, and some totals.
  struct Head {
    LogPosition position{};
    std::uint64_t entries = 0;  ///< Names and packs.
    std::uint64_t names_set = 0;
    std::uint64_t chunks = 0;
    std::uint64_t chunk_bytes = 0;
    std::uint64_t suspect_packs = 0;
    std::uint64_t missing_bases = 0;
    std::uint64_t begun_at = 0;  ///< The last record of the log when this index was empty.
    std::uint64_t identity = 0;  ///< Random, and another after each rebuild.
    std::uint64_t unread_tables = 0;
    std::uint64_t unread_bulk_tables = 0;
  };

  explicit Index(Table& table);

  const Head& head() const { return head_; }
  std::optional<PackStatus> find_pack(const PackId& id) override;
  std::optional<NameRecord> find_name(const Name& name) override { return names().find(name); }
  std::vector<PackStatus> all_packs() override;
  std::vector<NameRecord> all_names() override { return names().all(); }
  ManifestPages find_manifest(const Address& snapshot) override;
  Summary make_summary() { return summarize(head_.position); }
  NameIndex names() { return NameIndex(table_); }
  StoreStats stats();

  /// What a Locator answers. Damage to the index can hide a location, but never invent one.
  std::vector<Location> locations(const Address& address);
  /// Newest first, and without a look at their bases.
  std::vector<Copy> copies(const Address& address);
  bool has_copy(const Address& address);
  /// Whether the object has or had a copy that a delta could depend on.
  bool may_be_a_base(const Address& address);
  /// What the index remembers of a pack's table. It looks at every address.
  std::vector<PackEntry> entries_in(const PackId& pack);

  /// The oldest packs whose objects are not in the index yet.
  std::vector<PackRef> unread_tables(bool with_bulk, std::size_t most);
  bool is_unread(const PackStatus& pack);

  // The rest are for a transaction that writes, which must end with finish().

  /// Applies what follows head(). `known_last` is the log's last record, as listed before the first
  /// of all was read.
  void catch_up(const LogTail& tail, std::uint64_t known_last);
  /// Adds one row of an unread table, unless it has that already. TableImport adds them all.
  void add_copy(const PackId& pack, const PackEntry& entry);
  /// Says that a delta needs this object, which the index remembers if it has no copy of it.
  void note_base(const Address& base) { set_base_missing(base, !has_copy(base)); }
  void mark_as_read(const PackStatus& pack);
  /// Packs with this tag will not count as bulk here.
  void expect_packs_of(WriterTag writer) { table_.put(key_of('t', writer), {}); }
  void finish();

 private:
  void set_pack(const PackStatus& status) override;
  void add_objects_of(const PackStatus& pack) override;
  void drop_objects_of(const PackStatus& pack) override;
  void set_name(const NameRecord& record, bool keeps_place) override;
  void remove_name(const Name& name) override;
  void set_manifest(const AddManifest& manifest) override;
  void note_lost_records(std::uint64_t record) override;
  void after_summary(const Summary& summary) override;

  void put_copies(std::string_view key, const std::vector<Copy>& copies);
  void forget_dropped_copies();
  bool is_suspect(const PackId& id);
  void set_base_missing(const Address& base, bool is_missing);

  Table& table_;
  Head head_;
  // What finish() has to forget.
  std::set<PackId> dropped_;
  std::set<WriterTag> writers_;
};

}  // namespace tensorcas
