#include "store/log.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "store/checksum.h"
#include "store/config.h"
#include "store/text.h"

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
  kDropPack = 5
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
  }
  refuse_newer(fmt::format("a log entry of type {}", static_cast<int>(tag)));
}

LogRecord parse_record(ByteSpan bytes, std::uint64_t number, const char* what) {
  WireReader file(bytes, what);
  const ByteSpan covered = file.raw(bytes.size() - std::min(bytes.size(), sizeof(std::uint64_t)));
  LogRecord record{number, file.get<std::uint64_t>()};
  file.expect(checksum(covered) == record.checksum, "its checksum fails");

  WireReader in(covered, what);
  in.expect(as_text(in.raw(kLogMagic.size())) == kLogMagic, "it is not a log record");
  in.expect(in.get<std::uint64_t>() == number, "it is the record of another number");
  while (!in.at_end()) {
    const auto tag = in.get<Tag>();
    WireReader body(in.sized(), what);
    record.changes.push_back(get_body(tag, body));
    body.expect_end();
  }
  return record;
}

}  // namespace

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

std::string log_file(std::uint64_t number) {
  return fmt::format("log/{:0{}}", number, kNumberDigits);
}

bool try_append(Backend& backend, std::uint64_t number, std::span<const Change> changes) {
  WireWriter out;
  out.raw(as_bytes(kLogMagic)).put(number);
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
  return backend.put_if_absent(log_file(number), out.bytes());
}

std::optional<LogRecord> read_record(Backend& backend, std::uint64_t number) {
  const std::string name = log_file(number);
  const auto file = backend.open(name);
  if (!file) return std::nullopt;
  Bytes bytes(std::min<std::uint64_t>(file->size(), kMaxRecordSize));
  bytes.resize(file->read(0, bytes));
  try {
    return parse_record(bytes, number, name.c_str());
  } catch (const CorruptError& error) {
    throw CorruptError(fmt::format("in the store {}, {}; restore that file from a backup",
                                   quote(backend.location()), error.what()));
  }
}

std::optional<LogRecord> read_next_record(Backend& backend, std::uint64_t number,
                                          std::uint64_t known_last) {
  if (auto record = read_record(backend, number)) return record;
  if (number > known_last && !backend.open(log_file(number + 1))) return std::nullopt;
  // Both may have been committed since the first look.
  if (auto record = read_record(backend, number)) return record;
  throw CorruptError(fmt::format(
      "in the store {}, {} is missing though later records exist; restore it from a backup",
      quote(backend.location()), log_file(number)));
}

void refuse_unreadable_record(const Backend& backend, std::uint64_t number) {
  throw IoError(EAGAIN, fmt::format("{} in the store {} exists but cannot be read; try again",
                                    log_file(number), quote(backend.location())));
}

std::uint64_t last_listed_record(Backend& backend) {
  std::uint64_t last = 0;
  for (const std::string& name : backend.list("log")) {
    std::uint64_t number = 0;
    const char* end = name.data() + name.size();
    if (name.size() == kNumberDigits && std::from_chars(name.data(), end, number).ptr == end) {
      last = std::max(last, number);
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
