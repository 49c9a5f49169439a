#include "store/format/log.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "store/advice.h"
#include "store/backends/distance.h"
#include "store/format/meta.h"
#include "support/checksum.h"
#include "support/text.h"

namespace tensorcas {
namespace {

constexpr std::string_view kLogMagic = "tcas.log";
constexpr std::size_t kNumberDigits = 20;
constexpr std::size_t kMaxRecordSize = std::size_t{64} << 20;
constexpr std::size_t kMaxNameSize = 4096;
constexpr std::size_t kMaxSpaceSize = 64;

enum class Tag : std::uint8_t {
  kAddPack = 1,
  kSetName = 2,
  kRemoveName = 3,
  kRetirePack = 4,
  kDropPack = 5,
  kSuspectPack = 6,
  kWriteOff = 7,
  kRecordsLost = 8
};

bool is_valid(const std::string& text, std::size_t longest) {
  return !text.empty() && text.size() <= longest && text.find('\0') == std::string::npos &&
         is_utf8(text);
}

void put_name(WireWriter& out, const Name& name) { out.text(name.space).text(name.text); }

Name get_name(WireReader& in) {
  Name name{in.text(), in.text()};
  in.expect(is_valid(name.space, kMaxSpaceSize) && is_valid(name.text, kMaxNameSize),
            "it holds an invalid name");
  return name;
}

Tag put_body(WireWriter& out, const AddPack& change) {
  out.put(change.pack);
  return Tag::kAddPack;
}

Tag put_body(WireWriter& out, const SetName& change) {
  put_name_record(out, change.record);
  return Tag::kSetName;
}

Tag put_body(WireWriter& out, const RemoveName& change) {
  put_name(out, change.name);
  return Tag::kRemoveName;
}

Tag put_body(WireWriter& out, const RetirePack& change) {
  out.put(change.pack);
  return Tag::kRetirePack;
}

Tag put_body(WireWriter& out, const DropPack& change) {
  out.put(change.pack);
  return Tag::kDropPack;
}

Tag put_body(WireWriter& out, const SuspectPack& change) {
  out.put(change.pack);
  return Tag::kSuspectPack;
}

Tag put_body(WireWriter& out, const WriteOff& change) {
  out.put(change.address);
  return Tag::kWriteOff;
}

Tag put_body(WireWriter& /*out*/, const RecordsLost& /*change*/) { return Tag::kRecordsLost; }

Change get_body(Tag tag, WireReader& in) {
  switch (tag) {
    case Tag::kAddPack:
      return AddPack{in.get<PackRef>()};
    case Tag::kSetName: {
      NameRecord record = get_name_record(in);
      in.expect(is_valid_meta(record.meta), "it holds invalid meta");
      return SetName{std::move(record)};
    }
    case Tag::kRemoveName:
      return RemoveName{get_name(in)};
    case Tag::kRetirePack:
      return RetirePack{in.get<PackRef>()};
    case Tag::kDropPack:
      return DropPack{in.get<PackRef>()};
    case Tag::kSuspectPack:
      return SuspectPack{in.get<PackId>()};
    case Tag::kWriteOff:
      return WriteOff{in.get<Address>()};
    case Tag::kRecordsLost:
      return RecordsLost{};
  }
  refuse_newer(fmt::format("a log entry of type {}", static_cast<int>(tag)));
}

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
      quote(backend.location()), problem, command_for("repair", backend)));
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

LogRecord parse_record(ByteSpan bytes, std::uint64_t number) {
  const std::string name = log_file(number);
  const char* what = name.c_str();
  WireReader file(bytes, what);
  const ByteSpan covered = file.raw(bytes.size() - std::min(bytes.size(), sizeof(std::uint64_t)));
  LogRecord record{number, file.get<std::uint64_t>()};
  file.expect(checksum(covered) == record.checksum, "its checksum fails");

  WireReader in(covered, what);
  in.expect(text_of(in.raw(kLogMagic.size())) == kLogMagic, "it is not a log record");
  in.expect(in.get<std::uint64_t>() == number, "it is the record of another number");
  in.raw(/*the nonce*/ sizeof(std::uint64_t));
  while (!in.at_end()) {
    const auto tag = in.get<Tag>();
    WireReader body(in.sized(), what);
    record.changes.push_back(get_body(tag, body));
    body.expect_end();
  }
  return record;
}

std::optional<PackStatus> PackStatus::after(const Change& change, std::uint64_t record) {
  if (const auto* add = std::get_if<AddPack>(&change)) return {{add->pack, State::kLive, record}};
  if (const auto* retire = std::get_if<RetirePack>(&change)) {
    return {{retire->pack, State::kRetired, record}};
  }
  if (const auto* drop = std::get_if<DropPack>(&change)) {
    return {{drop->pack, State::kDropped, record}};
  }
  return std::nullopt;
}

bool LogRecord::sets_one_name() const {
  const auto is_set = [](const Change& change) { return std::holds_alternative<SetName>(change); };
  return std::ranges::count_if(changes, is_set) == 1;
}

std::string log_file(std::uint64_t number, const char* folder) {
  return fmt::format("{}/{:0{}}", folder, number, kNumberDigits);
}

std::optional<std::uint64_t> record_number(std::string_view name) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), number);
  const bool is_number = name.size() == kNumberDigits && end == name.end() && error == std::errc();
  return is_number ? std::optional(number) : std::nullopt;
}

Bytes encode_record(std::uint64_t number, std::uint64_t nonce, std::span<const Change> changes) {
  WireWriter out;
  out.raw(bytes_of(kLogMagic)).put(number).put(nonce);
  for (const Change& change : changes) {
    WireWriter body;
    const Tag tag = std::visit([&](const auto& each) { return put_body(body, each); }, change);
    out.put(tag).sized(body.bytes());
  }
  out.put(checksum(out.bytes()));
  if (out.bytes().size() > kMaxRecordSize) {
    throw LimitError(fmt::format(
        "{} changes are too many for one commit; make several smaller ones", changes.size()));
  }
  return out.take();
}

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
  std::vector<std::optional<LogRecord>> run(std::min<std::uint64_t>(known, lanes_of(backend)));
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
    in_lanes(backend, run.size(), read);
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

void refuse_unreadable_record(const Backend& backend, std::uint64_t number) {
  throw IoError(EAGAIN, fmt::format("{} in the store {} exists but cannot be read; try again",
                                    log_file(number), quote(backend.location())));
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

void put_name_record(WireWriter& out, const NameRecord& record) {
  put_name(out, record.name);
  out.put(record.address).put(record.saved_at_ns);
  out.put(record.logical_bytes).put(record.stored_bytes).text(record.meta);
}

NameRecord get_name_record(WireReader& in) {
  return {get_name(in),
          in.get<Address>(),
          in.get<std::int64_t>(),
          in.get<std::uint64_t>(),
          in.get<std::uint64_t>(),
          in.text()};
}

void check_name(const Name& name) {
  for (const auto& [text, longest] :
       {std::pair(&name.space, kMaxSpaceSize), std::pair(&name.text, kMaxNameSize)}) {
    if (!is_valid(*text, longest)) {
      throw InvalidArgumentError(fmt::format(
          "{} cannot be a name: use 1 to {} bytes of UTF-8 without NUL", quote(*text), longest));
    }
  }
}

}  // namespace tensorcas
