#pragma once

// A record is one commit: a list of changes to the packs and names of a store. These functions turn
// records into bytes and back.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "store/format/manifest.h"
#include "support/wire.h"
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
/// Earlier records are lost. What was derived from them is void.
struct RecordsLost {};
/// Says where the objects of the snapshot with this address lie.
struct AddManifest {
  Address snapshot;
  ManifestPages pages;
};
/// Announces a fence: a small file that is deleted before any later record is. See log_position.h.
struct Fence {
  std::uint64_t record = 0;  ///< The number of the record that announces it.
  RandomId id{};

  std::string file() const;
};
using Change = std::variant<AddPack, SetName, RemoveName, RetirePack, DropPack, SuspectPack,
                            WriteOff, RecordsLost, AddManifest, Fence>;

/// Whether version 1 of the format has no way to say this.
bool needs_version_2(const Change& change);

template <class Kind>
std::size_t count_of(std::span<const Change> changes) {
  return std::ranges::count_if(
      changes, [](const Change& each) { return std::holds_alternative<Kind>(each); });
}

inline constexpr std::size_t kMaxRecordSize = std::size_t{64} << 20;

struct LogRecord {
  std::uint64_t number = 0;
  std::uint64_t checksum = 0;
  std::vector<Change> changes{};
};

std::string log_file(std::uint64_t number, const char* folder = kLogFolder);

/// From a file's name without its folder.
std::optional<std::uint64_t> record_number(std::string_view name);

/// A random nonce makes the record's checksum stand for all of its history, which matters when a
/// store is restored from a backup and then does the same things again.
Bytes encode_record(std::uint64_t number, std::uint64_t nonce, std::span<const Change> changes);
/// Whether a file that starts with these bytes looks like a record without a pack.
bool starts_like_a_record(ByteSpan bytes);
/// Throws CorruptError unless the bytes are a sound record with this number.
LogRecord parse_record(ByteSpan bytes, std::uint64_t number);

/// Nothing may follow a name's record, since its last field is optional.
void put_name_record(WireWriter& out, const NameRecord& record);
NameRecord get_name_record(WireReader& in);

/// Throws unless a name may be written to the log.
void check_name(const Name& name);

}  // namespace tensorcas
