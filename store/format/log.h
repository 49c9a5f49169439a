#pragma once

// The commit log: records numbered from 1, each created once by put-if-absent. A record has a spare
// copy, since losing one would bring back an older version of a name without a word.

#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "store/format/pack.h"
#include "support/wire.h"
#include "tensorcas/backend.h"
#include "tensorcas/objects.h"

namespace tensorcas {

struct AddPack {
  PackRef pack;
};
struct SetName {
  NameRecord record;
};
struct RemoveName {
  Name name;
};
/// No name needs the pack now. Adding it again revives it.
struct RetirePack {
  PackRef pack;
};
/// Gives a pack up for good, so that its file may be deleted.
struct DropPack {
  PackRef pack;
};
/// Something in the pack was found damaged, so none of it counts as present until it has been read.
struct SuspectPack {
  PackId pack;
};
/// A name needs the object and repair found no sound copy. gc need not stop for it.
struct WriteOff {
  Address address;
};
/// Earlier records are lost, and empty ones take their place. What was derived from them is void.
struct RecordsLost {};
using Change = std::variant<AddPack, SetName, RemoveName, RetirePack, DropPack, SuspectPack,
                            WriteOff, RecordsLost>;

/// What the log last said about a pack.
struct PackStatus {
  enum class State : std::uint64_t { kLive, kRetired, kDropped };

  PackRef pack{};
  State state = State::kLive;
  std::uint64_t since = 0;  ///< A record's number.

  /// Nothing if the change adds, retires or drops no pack.
  static std::optional<PackStatus> after(const Change& change, std::uint64_t record);
};

struct LogRecord {
  std::uint64_t number = 0;
  std::uint64_t checksum = 0;
  std::vector<Change> changes{};

  /// Then, if the name's time stays as it was, so does its place in the order of names.
  bool sets_one_name() const;
};

inline constexpr const char* kLogFolder = "log";
inline constexpr const char* kSpareLogFolder = "spare-log";

std::string log_file(std::uint64_t number, const char* folder = kLogFolder);

/// From a file's name without its folder.
std::optional<std::uint64_t> record_number(std::string_view name);

/// A random nonce makes the record's checksum stand for all of its history, which matters when a
/// store is restored from a backup and then does the same things again.
Bytes encode_record(std::uint64_t number, std::uint64_t nonce, std::span<const Change> changes);
/// Throws CorruptError unless the bytes are a sound record with this number.
LogRecord parse_record(ByteSpan bytes, std::uint64_t number);
/// The bytes of one copy of a record, or nothing if there is no such file.
std::optional<Bytes> read_log_file(Backend& backend, const std::string& name);

/// Returns false if another writer took the number, once this host can see that.
bool try_append(Backend& backend, std::uint64_t number, std::span<const Change> changes);

/// Nothing if there is no such record. Throws CorruptError if no copy of it is sound.
std::optional<LogRecord> read_record(Backend& backend, std::uint64_t number);

/// For a replay: as many records from `first` on as take no longer to read than one, and none at
/// the end of the log. Throws CorruptError if the first is missing or damaged even after `lag`.
std::vector<LogRecord> read_next_records(Backend& backend, std::uint64_t first,
                                         std::uint64_t known_last, std::chrono::milliseconds lag);
/// For a number that try_append() found taken and a replay still does not show.
[[noreturn]] void refuse_unreadable_record(const Backend& backend, std::uint64_t number);

/// The highest number that a listing shows, or 0.
std::uint64_t last_listed_record(Backend& backend);

void put_name_record(WireWriter& out, const NameRecord& record);
NameRecord get_name_record(WireReader& in);

/// Throws unless a name may be written to the log.
void check_name(const Name& name);

}  // namespace tensorcas
