#pragma once

// A Table is an ordered map within one transaction. It throws IndexDamaged rather than give a wrong
// answer. Values are valid until the next write.
//
// A table that only reads goes through a PageCursor, and one that writes goes through LMDB behind a
// WriteGuard. Either way a page is checked before its first use. That leaves damage that comes
// later, or that came before the page had a checksum. So every entry also has a checksum and names
// the key that follows it, which proves that nothing lies between.

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "store/index/checked_pages.h"
#include "tensorcas/buffer.h"

struct MDB_txn;
struct MDB_cursor;

namespace tensorcas {

class WriteGuard;

class Table {
 public:
  /// Entries with these keys have no links, so they are cheaper, and only their pages' checksums
  /// show that none is missing.
  static constexpr char kUnlinkedPrefix = '\0';
  /// Precedes every other linked key, and always has an entry.
  static constexpr std::string_view kFirstKey = "\x01";
  static constexpr std::size_t kMaxValueSize = std::size_t{128} << 10;

  /// LMDB's map is full: the transaction must be retried with a larger one.
  struct Full : std::exception {};

  explicit Table(CheckedPages& pages) : reader_(pages) {}
  Table(MDB_txn* transaction, WriteGuard& guard);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  ~Table();

  /// Gives a new table its first key.
  void initialise() { write(kFirstKey, {}, {}); }

  std::optional<ByteSpan> get(std::string_view key);
  void put(std::string_view key, ByteSpan value);
  /// For an unlinked key. If it has an entry already, this returns false and changes nothing.
  bool insert(std::string_view key, ByteSpan value);
  void erase(std::string_view key);

  /// Visits the entries with a prefix, in order, until `visit` returns false. It must not use the
  /// table.
  void scan(std::string_view prefix,
            const std::function<bool(std::string_view key, ByteSpan value)>& visit);

 private:
  struct Entry {
    std::string_view key;
    std::string_view next;  // Empty after the last.
    ByteSpan value;
  };

  struct Stored {
    std::string_view key;
    ByteSpan data;
  };

  /// Moves as mdb_cursor_get() does. For MDB_NEXT, `key` is that of the current entry.
  std::optional<Entry> seek(int operation, std::string_view key = {});
  std::optional<Stored> move_reader(int operation, std::string_view key);
  std::optional<Stored> move_writer(int operation, std::string_view key);
  WriteGuard& guard();
  /// The last entry before `key`, or at it if `inclusive`.
  Entry predecessor(std::string_view key, bool inclusive);
  /// `flags` are for mdb_cursor_put(). Returns false if they made it leave an entry as it was.
  bool write(std::string_view key, std::string_view next, ByteSpan value, unsigned flags = 0);

  // Either the first two are set, or the last.
  MDB_cursor* cursor_ = nullptr;
  WriteGuard* guard_ = nullptr;
  std::optional<PageCursor> reader_;
};

}  // namespace tensorcas
