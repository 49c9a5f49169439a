#pragma once

// These functions read and write single records of the log. Records are numbered from 1, and each
// is created once, with put-if-absent. Each also has a spare copy, since losing a record would
// silently bring back an older version of a name.
//
// To follow the log, use log_tail.h instead, and to change a store, commit.h.

#include "store/format/record.h"
#include "tensorcas/backend.h"

namespace tensorcas {

/// The sound bytes of the record in one of the two folders, without any pack around them. Nothing
/// if there is no such file. Throws CorruptError if it is damaged.
std::optional<Bytes> read_record_bytes(Backend& backend, std::uint64_t number, const char* folder);

/// Nothing if there is no such record. Throws CorruptError if no copy of it is sound.
std::optional<LogRecord> read_record(Backend& backend, std::uint64_t number);

/// For a replay: as many records from `first` on as take no longer to read than one, and none at
/// the end of the log. Throws CorruptError if the first is missing or damaged.
std::vector<LogRecord> read_next_records(Backend& backend, std::uint64_t first,
                                         std::uint64_t known_last);

/// The numbers that a listing of both folders shows, in order.
std::vector<std::uint64_t> list_records(Backend& backend);
std::uint64_t last_listed_record(Backend& backend);

}  // namespace tensorcas
