#pragma once

// A TableImport puts the objects of some packs into the index, over as many transactions as that
// takes. It goes by address and not by pack, so each transaction changes only its own stretch of
// the tree. Pack by pack, every one of them would copy nearly all of its pages.
//
// The tables count as unread until the last transaction, so nothing is lost if it never comes.

#include "store/index/indexed_log.h"

namespace tensorcas {

class TableImport {
 public:
  /// `tables` must outlive it. With a `record`, that is where an inline pack among them has gone.
  /// The size of a step bounds the memory of a transaction, and how long it holds the lock.
  explicit TableImport(const PackTables& tables, std::optional<std::uint64_t> record = {},
                       std::size_t rows_in_a_step = 200'000);

  /// Does the current step, in a transaction that writes. It may be repeated. It has no effect on
  /// tables that are not unread.
  void step(Index& index);
  /// Follows the commit of that transaction. Returns whether there is another step.
  bool advance();

 private:
  struct Row {
    std::uint64_t order;
    std::uint32_t table;
    std::uint32_t offset;
    friend auto operator<=>(const Row&, const Row&) = default;
  };
  struct Pack {
    PackId id;
    ByteSpan table;
    bool is_wanted = true;
  };

  void sort_rows();

  std::size_t rows_in_a_step_;
  std::vector<Pack> packs_;
  std::vector<Row> rows_;
  std::size_t done_ = 0;
  std::uint64_t index_identity_ = 0;
  std::vector<Address> absent_bases_;  // A later step may still bring them.
};

}  // namespace tensorcas
