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
using Change = std::variant<AddPack, SetName, RemoveName>;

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

/// The highest number that a listing shows, or 0.
std::uint64_t last_listed_record(Backend& backend);

void put_name_record(WireWriter& out, const NameRecord& record);
NameRecord get_name_record(WireReader& in);

/// Throws unless a name may be written to the log.
void check_name(const Name& name);

}  // namespace tensorcas
