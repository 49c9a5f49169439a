#pragma once

// A Table is an ordered map within one LMDB transaction. It throws IndexDamaged rather than give a
// wrong answer.
//
// LMDB has no checksums, and after a flipped bit it returns wrong entries or skips some. So every
// entry has a checksum and names the key that follows it, which proves that nothing lies between.
// Values are valid until the next write.

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "tensorcas/buffer.h"

struct MDB_txn;
struct MDB_cursor;

namespace tensorcas {

class Table {
 public:
  /// Entries with these keys have no links, so they are cheaper, and damage can hide one.
  static constexpr char kUnlinkedPrefix = '\0';
  /// Precedes every other linked key, and always has an entry.
  static constexpr std::string_view kFirstKey = "\x01";
  static constexpr std::size_t kMaxValueSize = std::size_t{128} << 10;

  /// LMDB's map is full: the transaction must be retried with a larger one.
  struct Full : std::exception {};

  explicit Table(MDB_txn* transaction);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  ~Table();

  /// Gives a new table its first key.
  void initialise() { write(kFirstKey, {}, {}); }

  std::optional<ByteSpan> get(std::string_view key);
  void put(std::string_view key, ByteSpan value);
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

  std::optional<Entry> seek(int operation, std::string_view key = {});
  /// The last entry before `key`, or at it if `inclusive`.
  Entry predecessor(std::string_view key, bool inclusive);
  void write(std::string_view key, std::string_view next, ByteSpan value);

  MDB_cursor* cursor_ = nullptr;
};

}  // namespace tensorcas
