#pragma once

// The commit log: records numbered from 1, each created once by put-if-absent.

#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "store/pack.h"
#include "store/wire.h"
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
using Change = std::variant<AddPack, SetName, RemoveName, RetirePack, DropPack>;

/// What the log last said about a pack.
struct PackStatus {
  enum class State : std::uint64_t { kLive, kRetired, kDropped };

  PackRef pack{};
  State state = State::kLive;
  std::uint64_t since = 0;  ///< A record's number.

  /// Nothing if the change is about a name.
  static std::optional<PackStatus> after(const Change& change, std::uint64_t record);
};

struct LogRecord {
  std::uint64_t number = 0;
  std::uint64_t checksum = 0;
  std::vector<Change> changes{};
};

std::string log_file(std::uint64_t number);

/// Returns false if another writer took the number.
bool try_append(Backend& backend, std::uint64_t number, std::span<const Change> changes);

/// Nothing if there is no such record. Throws CorruptError if it is damaged.
std::optional<LogRecord> read_record(Backend& backend, std::uint64_t number);

/// For a replay: like read_record(), but a gap in the log is a CorruptError too.
std::optional<LogRecord> read_next_record(Backend& backend, std::uint64_t number,
                                          std::uint64_t known_last);

/// For a number that try_append() found taken and a replay still does not show.
[[noreturn]] void refuse_unreadable_record(const Backend& backend, std::uint64_t number);

/// The highest number that a listing shows, or 0.
std::uint64_t last_listed_record(Backend& backend);

void put_name_record(WireWriter& out, const NameRecord& record);
NameRecord get_name_record(WireReader& in);

/// Throws unless a name may be written to the log.
void check_name(const Name& name);

}  // namespace tensorcas
