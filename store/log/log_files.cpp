#include "store/log/log_files.h"

#include <fmt/core.h>
#include <algorithm>

#include "store/backend/command_hint.h"
#include "store/backend/latency.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

Bytes read_record_bytes(FileReader& file) {
  Bytes bytes(std::min<std::uint64_t>(file.size(), kMaxRecordSize));
  bytes.resize(file.read(0, bytes));
  return bytes;
}

std::optional<LogRecord> read_copy(Backend& backend, std::uint64_t number, const char* folder) {
  const auto bytes = read_log_file(backend, log_file(number, folder));
  return bytes ? std::optional(parse_record(*bytes, number)) : std::nullopt;
}

[[noreturn]] void refuse_lost_record(const Backend& backend, const std::string& problem) {
  throw CorruptError(fmt::format(
      "in the store {}, {}, and it has no sound spare; restore it from a backup, or run {}",
      quote(backend.location()), problem, command_hint("repair", backend)));
}

std::optional<LogRecord> read_next_record(Backend& backend, std::uint64_t number,
                                          std::uint64_t known_last) {
  if (auto record = read_record(backend, number)) return record;
  if (number > known_last && !backend.open(log_file(number + 1)) &&
      !backend.open(log_file(number, kSpareLogFolder))) {
    return std::nullopt;
  }
  // They may have been committed since the first look.
  if (auto record = read_record(backend, number)) return record;
  refuse_lost_record(backend, log_file(number) + " is missing");
}

}  // namespace

std::optional<Bytes> read_log_file(Backend& backend, const std::string& name) {
  const auto file = backend.open(name);
  return file ? std::optional(read_record_bytes(*file)) : std::nullopt;
}

bool try_append(Backend& backend, std::uint64_t number, std::span<const Change> changes) {
  const Bytes bytes = encode_record(number, random_word(), changes);
  const std::string spare = log_file(number, kSpareLogFolder);
  if (backend.open(spare)) return false;
  if (!backend.put_if_absent(log_file(number), bytes)) {
    // A request whose answer was lost is repeated, and then finds its own work.
    const auto winner = open_eventually(backend, log_file(number));
    if (!winner || read_record_bytes(*winner) != bytes) return false;
  }
  try {
    backend.put_unsynced(spare, bytes);
  } catch (const IoError&) {
    // The commit stands. repair makes the spares that are missing.
  }
  return true;
}

std::optional<LogRecord> read_record(Backend& backend, std::uint64_t number) {
  const auto spare = [&]() -> std::optional<LogRecord> {
    try {
      return read_copy(backend, number, kSpareLogFolder);
    } catch (const CorruptError&) {
      return std::nullopt;
    }
  };
  try {
    if (auto record = read_copy(backend, number, kLogFolder)) return record;
  } catch (const CorruptError& error) {
    if (auto record = spare()) return record;
    refuse_lost_record(backend, error.what());
  } catch (const IoError&) {
    if (auto record = spare()) return record;
    throw;
  }
  return spare();
}

std::vector<LogRecord> read_next_records(Backend& backend, std::uint64_t first,
                                         std::uint64_t known_last, std::chrono::milliseconds lag) {
  const std::uint64_t known = known_last >= first ? known_last - first + 1 : 1;
  std::vector<std::optional<LogRecord>> run(
      std::min<std::uint64_t>(known, request_concurrency(backend)));
  std::exception_ptr loss;
  const auto read = [&](std::size_t i) {
    try {
      run[i] = read_next_record(backend, first + i, known_last);
    } catch (const CorruptError&) {
      if (i == 0) loss = std::current_exception();
    }
  };
  const bool is_sound = eventually(lag, [&] {
    loss = nullptr;
    parallel_requests(backend, run.size(), read);
    return !loss;
  });
  if (!is_sound) std::rethrow_exception(loss);
  std::vector<LogRecord> records;
  for (std::optional<LogRecord>& record : run) {
    if (!record) break;
    records.push_back(std::move(*record));
  }
  return records;
}

std::uint64_t last_listed_record(Backend& backend) {
  std::uint64_t last = 0;
  for (const char* folder : {kLogFolder, kSpareLogFolder}) {
    for (const std::string& name : backend.list(folder)) {
      last = std::max(last, record_number(name).value_or(0));
    }
  }
  return last;
}

}  // namespace tensorcas
