#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "store/index/table.h"
#include "store/log.h"
#include "store/pack.h"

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
  };

  explicit Index(Table& table);

  const Head& head() const { return head_; }

  /// Newest first. Damage to the index can hide a copy, but never invent one.
  std::vector<Copy> copies(const Address& address);
  /// Every way to read the object, in the order of its copies. A delta without its base is none.
  std::vector<Source> sources(const Address& address);
  std::vector<std::vector<Source>> sources(std::span<const Address> addresses);
  std::optional<PackStatus> pack(const PackId& id);
  std::vector<PackStatus> packs();

  std::optional<NameRecord> find(const Name& name);
  /// Newest first, until `visit` returns false.
  void for_each_name(const std::string& space, const std::function<bool(NameRecord)>& visit);

  /// Applies those of the consecutive records that follow head().
  void apply(std::span<const LoadedRecord> records);

 private:
  void add_copies(const PackId& pack, const std::vector<PackEntry>& entries);
  void forget_copies(const std::set<PackId>& packs);
  void put_copies(std::string_view key, const std::vector<Copy>& copies);
  void set_name(const NameRecord& record);
  void remove_name(const Name& name);

  Table& table_;
  Head head_;
};

}  // namespace tensorcas
