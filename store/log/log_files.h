#pragma once

// These functions read and write the files of the log. Records are numbered from 1, and each is
// created once, with put-if-absent. Each also has a spare copy, since losing a record would
// silently bring back an older version of a name. To change a store, use commit.h instead.

#include "store/format/record.h"
#include "tensorcas/backend.h"

namespace tensorcas {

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

/// The highest number that a listing shows, or 0.
std::uint64_t last_listed_record(Backend& backend);

}  // namespace tensorcas
