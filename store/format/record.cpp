#include "store/format/record.h"

#include <fmt/core.h>

#include <charconv>

#include "store/format/meta.h"
#include "support/checksum.h"
#include "support/text.h"
#include "tensorcas/store.h"

namespace tensorcas {
namespace {

constexpr std::string_view kLogMagic = "tcas.log";
constexpr std::size_t kNumberDigits = 20;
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
  kRecordsLost = 8,
  kAddManifest = 9,
  kFence = 10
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

/// The home of a pack comes last in a change, and version 1 has none.
void put_home(WireWriter& out, const PackId& id) {
  if (id.home != PackId::kWithoutParity) out.put(id.home);
}

std::uint64_t get_home(WireReader& in) {
  return in.at_end() ? PackId::kWithoutParity : in.get<std::uint64_t>();
}

void put_pack(WireWriter& out, const PackRef& pack) {
  put_home(out.put(pack.id.random).put(pack.size), pack.id);
}

PackRef get_pack(WireReader& in) {
  const auto random = in.get<RandomId>();
  const auto size = in.get<std::uint64_t>();
  return {{random, get_home(in)}, size};
}

Tag put_body(WireWriter& out, const AddPack& change) {
  put_pack(out, change.pack);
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
  put_pack(out, change.pack);
  return Tag::kRetirePack;
}

Tag put_body(WireWriter& out, const DropPack& change) {
  put_pack(out, change.pack);
  return Tag::kDropPack;
}

Tag put_body(WireWriter& out, const SuspectPack& change) {
  put_home(out.put(change.pack.random), change.pack);
  return Tag::kSuspectPack;
}

Tag put_body(WireWriter& out, const WriteOff& change) {
  out.put(change.address);
  return Tag::kWriteOff;
}

Tag put_body(WireWriter& /*out*/, const RecordsLost& /*change*/) { return Tag::kRecordsLost; }

Tag put_body(WireWriter& out, const AddManifest& change) {
  put_pages(out.put(change.snapshot), change.pages);
  return Tag::kAddManifest;
}

Tag put_body(WireWriter& out, const Fence& change) {
  out.put(change.id);
  return Tag::kFence;
}

Change get_body(Tag tag, std::uint64_t number, WireReader& in) {
  switch (tag) {
    case Tag::kAddPack:
      return AddPack{get_pack(in)};
    case Tag::kSetName: {
      NameRecord record = get_name_record(in);
      in.expect(is_valid_meta(record.meta), "it holds invalid meta");
      return SetName{std::move(record)};
    }
    case Tag::kRemoveName:
      return RemoveName{get_name(in)};
    case Tag::kRetirePack:
      return RetirePack{get_pack(in)};
    case Tag::kDropPack:
      return DropPack{get_pack(in)};
    case Tag::kSuspectPack:
      return SuspectPack{{in.get<RandomId>(), get_home(in)}};
    case Tag::kWriteOff:
      return WriteOff{in.get<Address>()};
    case Tag::kRecordsLost:
      return RecordsLost{};
    case Tag::kAddManifest:
      return AddManifest{in.get<Address>(), get_pages(in)};
    case Tag::kFence:
      return Fence{number, in.get<RandomId>()};
  }
  refuse_newer(fmt::format("a log entry of type {}", static_cast<int>(tag)));
}

}  // namespace

std::string Fence::file() const {
  return log_file(record, kSummaryFolder) + ".fence." + to_hex(id);
}

bool needs_version_2(const Change& change) {
  const auto* set = std::get_if<SetName>(&change);
  const auto* add = std::get_if<AddPack>(&change);
  const auto* drop = std::get_if<DropPack>(&change);
  return (set != nullptr && (set->record.scrub_turn != 0 || set->record.name.space == kPins)) ||
         (add != nullptr && add->pack.id.home != PackId::kWithoutParity) ||
         (drop != nullptr && drop->pack.id.home != PackId::kWithoutParity) ||
         std::holds_alternative<AddManifest>(change) || std::holds_alternative<Fence>(change);
}

bool starts_like_a_record(ByteSpan bytes) { return text_of(bytes).starts_with(kLogMagic); }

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
    record.changes.push_back(get_body(tag, number, body));
    body.expect_end();
  }
  return record;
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

void put_name_record(WireWriter& out, const NameRecord& record) {
  put_name(out, record.name);
  out.put(record.address).put(record.saved_at_ns);
  out.put(record.logical_bytes).put(record.stored_bytes).text(record.meta);
  if (record.scrub_turn != 0) out.put(record.scrub_turn);
}

NameRecord get_name_record(WireReader& in) {
  return {get_name(in),
          in.get<Address>(),
          in.get<std::int64_t>(),
          in.get<std::uint64_t>(),
          in.get<std::uint64_t>(),
          in.text(),
          in.at_end() ? 0 : in.get<std::uint32_t>()};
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
