#include "store/index/table_import.h"
#include "support/large_vector.h"

#include <algorithm>

namespace tensorcas {

TableImport::TableImport(const PackTables& tables, std::optional<std::uint64_t> record,
                         std::size_t rows_in_a_step)
    : rows_in_a_step_(rows_in_a_step) {
  std::size_t bytes = 0;
  for (const auto& [pack, table] : tables) bytes += table.size();
  reserve_large(rows_, bytes / size_in_pack(Slot()));
  for (const auto& [pack, table] : tables) {
    WireReader in(ByteSpan(table).first(table.size() - kPackTrailerSize), "a pack's table");
    for (std::uint32_t offset = 0; !in.at_end();) {
      rows_.push_back(
          {order_of(in.get<Address>()), static_cast<std::uint32_t>(packs_.size()), offset});
      const Slot slot = get_slot(in);
      offset += size_in_pack(slot) - slot.stored_size;
    }
    packs_.push_back({record && pack.id.is_inline() ? pack.id.in_record(*record) : pack.id, table});
  }
  sort_rows();
}

void TableImport::sort_rows() {
  std::sort(rows_.begin(), rows_.end());
  // Keys that come in order leave LMDB's pages half empty. So in each block, three of every seven
  // come later and fill them. The copies of one object stay in order, with the newest last.
  constexpr std::size_t kBlock = 1024;
  std::vector<Row> later;
  for (std::size_t read = 0, written = 0; read < rows_.size(); later.clear()) {
    for (const std::size_t end = std::min(read + kBlock, rows_.size()); read < end; ++read) {
      const Row row = rows_[read];
      const bool follows_a_copy = !later.empty() && later.back().order == row.order;
      follows_a_copy || read % 7 % 2 == 1 ? later.push_back(row) : void(rows_[written++] = row);
    }
    for (const Row& row : later) rows_[written++] = row;
  }
}

void TableImport::step(Index& index) {
  if (done_ == 0) index_identity_ = index.head().identity;
  // If the index has been replaced, the earlier steps went with it.
  const bool is_same_index = index.head().identity == index_identity_;
  for (Pack& pack : packs_) {
    const std::optional<PackStatus> status = index.find_pack(pack.id);
    pack.is_wanted =
        (done_ == 0 || pack.is_wanted) && is_same_index && status && index.is_unread(*status);
  }

  constexpr std::size_t kLookahead = 8;
  const auto bytes_from = [&](const Row& row) {
    return packs_[row.table].table.subspan(row.offset);
  };
  const std::size_t end = std::min(done_ + rows_in_a_step_, rows_.size());
  for (std::size_t i = done_; i < end; ++i) {
    if (i + kLookahead < end) __builtin_prefetch(bytes_from(rows_[i + kLookahead]).data());
    const Pack& pack = packs_[rows_[i].table];
    if (!pack.is_wanted) continue;
    WireReader in(bytes_from(rows_[i]), "a pack's table");
    const PackEntry entry{in.get<Address>(), get_slot(in)};
    index.add_copy(pack.id, entry);
    const Address* base = entry.slot.base();
    if (base != nullptr && !index.has_copy(*base)) absent_bases_.push_back(*base);
  }
  if (end < rows_.size()) return;

  for (const Address& base : absent_bases_) index.note_base(base);
  for (const Pack& pack : packs_) {
    if (pack.is_wanted) index.mark_as_read(index.find_pack(pack.id).value());
  }
}

bool TableImport::advance() {
  done_ += rows_in_a_step_;
  return done_ < rows_.size() && std::ranges::any_of(packs_, &Pack::is_wanted);
}

}  // namespace tensorcas
