#include "store/log/log_files.h"

#include <fmt/core.h>
#include <algorithm>

#include "store/backend/command_hint.h"
#include "store/backend/latency.h"
#include "store/log/pack_files.h"
#include "support/unless_damaged.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

struct StoredRecord {
  Bytes bytes;
  LogRecord record;
};

StoredRecord read_stored(FileReader& file, std::uint64_t number) {
  const auto parsed = [&](Bytes bytes) {
    LogRecord record = parse_record(bytes, number);
    return StoredRecord{std::move(bytes), std::move(record)};
  };
  const auto first_bytes = [&](std::uint64_t most) {
    Bytes bytes(std::min(file.size(), most));
    bytes.resize(file.read(0, bytes));
    return bytes;
  };
  constexpr std::uint64_t kUsualSize = 4096;
  Bytes bytes = first_bytes(kUsualSize);
  const auto from_pack = [&] {
    return unless_damaged([&] { return parsed(read_inline_record(file, number)); });
  };
  if (!starts_like_a_record(bytes)) {
    auto found = from_pack();
    return found ? std::move(*found) : parsed(std::move(bytes));
  }
  try {
    return parsed(file.size() > kUsualSize ? first_bytes(kMaxRecordSize) : std::move(bytes));
  } catch (const CorruptError&) {
    if (auto found = from_pack()) return std::move(*found);  // A pack can start with any bytes.
    throw;
  }
}

std::optional<LogRecord> read_copy(Backend& backend, std::uint64_t number, const char* folder) {
  const auto file = backend.open(log_file(number, folder));
  return file ? std::optional(read_stored(*file, number).record) : std::nullopt;
}

[[noreturn]] void refuse_lost_record(const Backend& backend, const std::string& problem) {
  throw CorruptError(fmt::format(
      "in the store {}, {}, and it has no sound spare; restore it from a backup, or run {}",
      quote(backend.location()), problem, command_hint("repair", backend)));
}

std::optional<LogRecord> read_next_record(Backend& backend, std::uint64_t number,
                                          std::uint64_t known_last) {
  if (auto record = read_record(backend, number)) return record;
  // An object store does not lose both copies of one record, and there each look is a request.
  if (number > known_last &&
      (backend.is_remote() ||
       (!backend.open(log_file(number + 1)) && !backend.open(log_file(number, kSpareLogFolder))))) {
    return std::nullopt;
  }
  // They may have been committed since the first look.
  if (auto record = read_record(backend, number)) return record;
  refuse_lost_record(backend, log_file(number) + " is missing");
}

}  // namespace

std::optional<Bytes> read_record_bytes(Backend& backend, std::uint64_t number, const char* folder) {
  const auto file = backend.open(log_file(number, folder));
  return file ? std::optional(read_stored(*file, number).bytes) : std::nullopt;
}

std::optional<LogRecord> read_record(Backend& backend, std::uint64_t number) {
  const auto spare = [&] {
    return unless_damaged([&] { return read_copy(backend, number, kSpareLogFolder); })
        .value_or(std::nullopt);
  };
  try {
    if (auto record = read_copy(backend, number, kLogFolder)) return record;
  } catch (const CorruptError& error) {
    if (auto record = spare()) return record;
    if (const auto mended = MendedPack::open(backend, PackId().in_record(number))) {
      auto record =
          unless_damaged([&] { return parse_record(read_inline_record(*mended, number), number); });
      if (record) return record;
    }
    refuse_lost_record(backend, error.what());
  } catch (const IoError&) {
    if (auto record = spare()) return record;
    throw;
  }
  return spare();
}

std::vector<LogRecord> read_next_records(Backend& backend, std::uint64_t first,
                                         std::uint64_t known_last) {
  const std::uint64_t known = known_last >= first ? known_last - first + 1 : 1;
  std::vector<std::optional<LogRecord>> batch(
      std::min<std::uint64_t>(known, request_concurrency(backend)));
  parallel_requests(backend, batch.size(), [&](std::size_t i) {
    try {
      batch[i] = read_next_record(backend, first + i, known_last);
    } catch (const CorruptError&) {
      if (i == 0) throw;
    }
  });
  std::vector<LogRecord> records;
  for (std::optional<LogRecord>& record : batch) {
    if (!record) break;
    records.push_back(std::move(*record));
  }
  return records;
}

std::vector<std::uint64_t> list_records(Backend& backend) {
  std::vector<std::uint64_t> numbers;
  for (const char* folder : {kLogFolder, kSpareLogFolder}) {
    for (const std::string& name : backend.list(folder)) {
      if (const auto number = record_number(name)) numbers.push_back(*number);
    }
  }
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  return numbers;
}

std::uint64_t last_listed_record(Backend& backend) {
  const std::vector<std::uint64_t> numbers = list_records(backend);
  return numbers.empty() ? 0 : numbers.back();
}

}  // namespace tensorcas
