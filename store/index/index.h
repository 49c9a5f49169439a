#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "store/format/log.h"
#include "store/format/pack.h"
#include "store/index/names.h"

namespace tensorcas {

/// A log record, with the table of each pack that it adds, in order.
struct LoadedRecord {
  LogRecord record{};
  std::vector<std::vector<PackEntry>> tables{};
};

/// What the entries of the index mean: the state of the store after some record of its log.
class Index {
 public:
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

  explicit Index(Table& table);

  const Head& head() const { return head_; }

  /// Newest first. Damage to the index can hide a copy, but never invent one.
  std::vector<Copy> copies(const Address& address);
  /// Every way to read the object, in the order of its copies. A delta without its base is none.
  std::vector<Source> sources(const Address& address);
  std::vector<std::vector<Source>> sources(std::span<const Address> addresses);
  /// Whether the object has or had a whole copy that a delta could be leaning on.
  bool may_be_a_base(const Address& address);
  /// What the index remembers of a pack's table. It looks at every address.
  std::vector<PackEntry> entries_in(const PackId& pack);

  std::optional<PackStatus> pack(const PackId& id);
  std::vector<PackStatus> packs();
  bool is_suspect(const PackId& id);

  NameIndex names() { return NameIndex(table_); }

  /// Applies those of the consecutive records that follow head(). `known_last` is the log's last
  /// record, as listed before the first of all was read.
  void apply(std::span<const LoadedRecord> records, std::uint64_t known_last);

 private:
  void add_copies(const PackId& pack, const std::vector<PackEntry>& entries);
  void forget_copies(const std::set<PackId>& packs);
  void put_copies(std::string_view key, const std::vector<Copy>& copies);
  bool has_whole_copy(const Address& address);
  /// Adds or removes an entry without a value, and keeps count of those.
  void set_flag(const std::string& key, bool is_set, std::uint64_t& count);

  Table& table_;
  Head head_;
};

}  // namespace tensorcas
