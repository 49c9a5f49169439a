#include "store/index/table.h"

#include <lmdb.h>

#include "store/index/errors.h"
#include "store/index/write_guard.h"
#include "support/checksum.h"
#include "support/wire.h"

namespace tensorcas {
namespace {

MDB_val to_lmdb(ByteSpan bytes) { return {bytes.size(), const_cast<std::byte*>(bytes.data())}; }
ByteSpan from_lmdb(MDB_val value) {
  return {static_cast<std::byte*>(value.mv_data), value.mv_size};
}

bool is_linked(std::string_view key) { return key.front() != Table::kUnlinkedPrefix; }

std::uint64_t entry_checksum(std::string_view key, ByteSpan body) {
  return checksum(body, checksum(bytes_of(key)));
}

void expect(bool condition) {
  if (!condition) throw IndexDamaged("an entry is damaged or missing");
}

void check_write(int status) {
  if (status == MDB_MAP_FULL) throw Table::Full();
  check_index(status);
}

}  // namespace

Table::Table(MDB_txn* transaction, WriteGuard& guard) : guard_(&guard) {
  MDB_dbi database = 0;
  check_index(mdb_dbi_open(transaction, nullptr, 0, &database));
  check_index(mdb_cursor_open(transaction, database, &cursor_));
}

Table::~Table() {
  if (cursor_ != nullptr) mdb_cursor_close(cursor_);
}

std::optional<ByteSpan> Table::get(std::string_view key) {
  const auto entry = is_linked(key) ? predecessor(key, true) : seek(MDB_SET_KEY, key);
  if (!entry || entry->key != key) return std::nullopt;
  return entry->value;
}

void Table::put(std::string_view key, ByteSpan value) {
  if (!is_linked(key)) return void(write(key, {}, value));
  const Entry before = predecessor(key, true);
  const std::string next(before.next);
  if (before.key != key) write(std::string(before.key), key, before.value);
  write(key, next, value);
}

bool Table::insert(std::string_view key, ByteSpan value) {
  return write(key, {}, value, MDB_NOOVERWRITE);
}

void Table::erase(std::string_view key) {
  WriteGuard& erasing = guard();
  if (!get(key)) return;
  const auto entry = seek(MDB_GET_CURRENT);
  expect(entry.has_value());
  const std::string next(entry->next);
  MDB_stat tree{};
  check_index(mdb_stat(mdb_cursor_txn(cursor_), mdb_cursor_dbi(cursor_), &tree));
  erasing.before_erase(key, tree.ms_branch_pages);
  check_write(mdb_cursor_del(cursor_, 0));
  if (!is_linked(key)) return;
  const Entry before = predecessor(key, false);
  write(std::string(before.key), next, before.value);
}

void Table::scan(std::string_view prefix,
                 const std::function<bool(std::string_view, ByteSpan)>& visit) {
  if (!is_linked(prefix)) {
    auto entry = seek(MDB_SET_RANGE, prefix);
    while (entry && entry->key.starts_with(prefix) && visit(entry->key, entry->value)) {
      entry = seek(MDB_NEXT, entry->key);
    }
    return;
  }
  for (Entry last = predecessor(prefix, false); last.next.starts_with(prefix);) {
    const auto entry = seek(MDB_NEXT, last.key);
    expect(entry && entry->key == last.next);
    if (!visit(entry->key, entry->value)) return;
    last = *entry;
  }
}

std::optional<Table::Entry> Table::seek(int operation, std::string_view key) {
  const auto found = reader_ ? move_reader(operation, key) : move_writer(operation, key);
  if (!found) return std::nullopt;

  expect(found->data.size() > sizeof(std::uint64_t) && found->data.size() <= kMaxValueSize);
  WireReader in(found->data, "the index");
  const auto stored_checksum = in.get<std::uint64_t>();
  const ByteSpan body = in.rest();
  expect(entry_checksum(found->key, body) == stored_checksum);
  WireReader fields(body, "the index");
  return Entry{found->key, text_of(fields.sized()), fields.rest()};
}

std::optional<Table::Stored> Table::move_reader(int operation, std::string_view key) {
  const bool is_found = operation == MDB_SET_KEY     ? reader_->find(key)
                        : operation == MDB_SET_RANGE ? reader_->seek(key)
                        : operation == MDB_NEXT      ? reader_->next()
                        : operation == MDB_PREV      ? reader_->previous()
                                                     : reader_->last();
  if (!is_found) return std::nullopt;
  return Stored{reader_->key(), reader_->value()};
}

std::optional<Table::Stored> Table::move_writer(int operation, std::string_view key) {
  // The other operations follow one of these, and stay within what was checked for it.
  if (operation == MDB_SET_KEY) guard().before_access(key);
  if (operation == MDB_SET_RANGE || operation == MDB_NEXT) guard().before_move(key);
  MDB_val found = to_lmdb(bytes_of(key));
  MDB_val data{};
  const int status = mdb_cursor_get(cursor_, &found, &data, static_cast<MDB_cursor_op>(operation));
  if (status == MDB_NOTFOUND) return std::nullopt;
  check_index(status);
  return Stored{text_of(from_lmdb(found)), from_lmdb(data)};
}

WriteGuard& Table::guard() {
  if (guard_ == nullptr) throw IndexUnavailable("a read cannot change it");
  return *guard_;
}

Table::Entry Table::predecessor(std::string_view key, bool inclusive) {
  auto entry = seek(MDB_SET_RANGE, key);
  if (entry && inclusive && entry->key == key) return *entry;
  entry = seek(entry ? MDB_PREV : MDB_LAST);
  expect(entry && is_linked(entry->key) && entry->key < key);
  expect(entry->next.empty() || entry->next > key || (!inclusive && entry->next == key));
  return *entry;
}

bool Table::write(std::string_view key, std::string_view next, ByteSpan value, unsigned flags) {
  WireWriter out;
  Bytes entry = out.put(std::uint64_t{0}).text(next).raw(value).take();
  const std::uint64_t sum = entry_checksum(key, ByteSpan(entry).subspan(sizeof sum));
  std::memcpy(entry.data(), &sum, sizeof sum);
  MDB_val lmdb_key = to_lmdb(bytes_of(key));
  MDB_val data = to_lmdb(entry);
  guard().before_access(key);
  const int status = mdb_cursor_put(cursor_, &lmdb_key, &data, flags);
  if (status != MDB_KEYEXIST) check_write(status);
  return status != MDB_KEYEXIST;
}

}  // namespace tensorcas
