#pragma once

// A NameIndex keeps the names of a store in the index, by their text and by their age. A question
// about some of them never has to look at all.

#include <functional>
#include <optional>
#include <vector>

#include "store/index/table.h"
#include "tensorcas/objects.h"

namespace tensorcas {

class NameIndex {
 public:
  using Test = std::function<bool(const NameRecord&)>;

  explicit NameIndex(Table& table) : table_(table) {}

  std::optional<NameRecord> find(const Name& name);
  /// Of every space, oldest first.
  std::vector<NameRecord> all();
  /// Newest first.
  std::vector<NameRecord> starting_with(const Name& prefix);
  std::optional<NameRecord> latest(const Name& prefix, const Test& accepts);
  /// Goes on while `visit` returns true. `folder` is empty or ends in '/'.
  void visit_newest_first(const Name& folder, const Test& visit);
  /// The latest name that is the same up to its last '/'.
  std::optional<NameRecord> latest_beside(const Name& name);

  /// Both must exist.
  bool is_older(const Name& a, const Name& b);

  /// `sequence` is higher than any before.
  void set(const NameRecord& record, std::uint64_t sequence);
  /// Replaces the record of a name that exists, and leaves it where it is in the order.
  void replace(const NameRecord& record);
  void remove(const Name& name);

 private:
  /// Sequence numbers in the form that ends a key, in which the newest sorts first.
  using Ranks = std::vector<std::string>;

  Ranks newest_in(const std::string& list, std::size_t most);
  /// In no useful order. For a very long prefix, there may be too many.
  Ranks matching(const Name& prefix, std::size_t most);
  NameRecord record_at(const std::string& space, const std::string& rank);
  std::optional<NameRecord> first_match(const Name& prefix, std::span<const std::string> ranks,
                                        const Test& accepts);

  Table& table_;
};

}  // namespace tensorcas
