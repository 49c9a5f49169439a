#pragma once

// An Index gives meaning to the entries of the LMDB table, for the length of one transaction. They
// hold the state of the store after some record of its log, and where each object lies. All of it
// can be rebuilt from the log and the packs. keys.h lists the entries.

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "store/index/names.h"
#include "store/log/log_state.h"
#include "tensorcas/store.h"

namespace tensorcas {

class Index final : public LogState {
 public:
  /// The first entry: how far the index has read, and some totals.
  struct Head {
    std::uint64_t record = 0;
    std::uint64_t record_checksum = 0;
    std::uint64_t names_set = 0;
    std::uint64_t chunks = 0;
    std::uint64_t chunk_bytes = 0;
    std::uint64_t suspect_packs = 0;
    std::uint64_t missing_bases = 0;
    std::uint64_t begun_at = 0;  ///< The last record of the log when this index was empty.
  };
  using TableOf = std::function<std::span<const PackEntry>(const PackRef&)>;

  explicit Index(Table& table);

  const Head& head() const { return head_; }
  std::optional<PackStatus> find_pack(const PackId& id) override;
  std::optional<NameRecord> find_name(const Name& name) override { return names().find(name); }
  NameIndex names() { return NameIndex(table_); }
  StoreStats stats();

  /// What a Locator answers. Damage to the index can hide a location, but never invent one.
  std::vector<Location> locations(const Address& address);
  /// Whether the object has or had a whole copy that a delta could depend on.
  bool may_be_a_base(const Address& address);
  /// What the index remembers of a pack's table. It looks at every address.
  std::vector<PackEntry> entries_in(const PackId& pack);

  /// Applies those of the consecutive records that follow head(). `known_last` is the log's last
  /// record, as listed before the first of all was read.
  void catch_up(std::span<const LogRecord> records, const TableOf& table_of,
                std::uint64_t known_last);

 private:
  void set_pack(const PackStatus& status) override;
  void add_objects_of(const PackRef& pack) override;
  void drop_objects_of(const PackRef& pack) override { dropped_.insert(pack.id); }
  void set_name(const NameRecord& record, bool keeps_place) override;
  void remove_name(const Name& name) override { names().remove(name); }
  void note_lost_records(std::uint64_t record) override;

  /// Newest first.
  std::vector<Copy> copies(const Address& address);
  void put_copies(std::string_view key, const std::vector<Copy>& copies);
  void forget_dropped_copies();
  bool has_whole_copy(const Address& address);
  bool is_suspect(const PackId& id);
  void set_base_missing(const Address& base, bool is_missing);

  Table& table_;
  Head head_;
  // These two are used during catch_up().
  const TableOf* table_of_ = nullptr;
  std::set<PackId> dropped_;
};

}  // namespace tensorcas
