#pragma once

// The pack file format: encoded objects, then a checksummed table of them.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "store/backend/file_names.h"
#include "store/codec/codec.h"
#include "support/posix.h"
#include "support/wire.h"
#include "tensorcas/address.h"

namespace tensorcas {

using PackId = RandomId;

struct PackRef {
  PackId id{};
  std::uint64_t size = 0;
};

enum class Form : std::uint8_t { kChunk = 0, kNode = 1 };

/// How a chunk descends from those in the same place in earlier snapshots.
struct Lineage {
  /// What a delta is the difference from. For a whole copy, the base that had grown too far away.
  Address base{};
  std::uint64_t history = 0;  ///< The first word of the oldest ancestor's address.
  /// A delta's run: its base and the deltas against it, up to this one.
  std::uint64_t run_bytes = 0;
  std::uint16_t run_length = 0;
  Elements elements{};
  std::uint32_t generation = 0;
};

/// Where in its pack one copy of an object lies, and how to decode and check it.
struct Slot {
  std::uint64_t checksum = 0;
  std::uint32_t offset = 0;
  std::uint32_t stored_size = 0;
  std::uint32_t size = 0;
  Form form = Form::kChunk;
  Codec codec = Codec::kRaw;
  std::optional<Lineage> lineage{};

  /// Null for a whole copy.
  const Address* base() const { return needs_base(codec) && lineage ? &lineage->base : nullptr; }
};

void put_slot(WireWriter& out, const Slot& slot);
Slot get_slot(WireReader& in);

struct PackEntry {
  Address address{};
  Slot slot{};
};

/// One stored copy of an object.
struct Copy {
  PackId pack{};
  Slot slot{};
  /// Reading it then recomputes its address too.
  bool is_suspect = false;
};

/// One way to read an object: a copy and, if that is a delta, a whole copy of its base.
struct Location {
  Copy copy{};
  std::optional<Copy> base{};
};

inline constexpr std::uint64_t kPackTrailerSize = 24;

/// What the entry takes in a pack, with its row of the table.
std::uint64_t size_in_pack(const Slot& slot);

/// Ends a pack's id, and ties it to the marker of the operation that wrote it.
using WriterTag = std::uint64_t;
PackId new_pack_id(WriterTag writer);
WriterTag writer_of(const PackId& id);

std::string pack_file(const PackId& id);
/// The reverse, from a file's name without its folder.
std::optional<PackId> parse_pack_id(std::string_view text);

/// Hashes the bytes of a chunk or of a stored node.
Address address_of(Form form, ByteSpan bytes);

/// An object's checksum is seeded with its address, so that the bytes of another object fail too.
inline std::uint64_t checksum_seed(const Address& address) { return address.first_word(); }

/// What follows the last object of a pack.
Bytes encode_pack_table(const PackId& id, std::span<const PackEntry> entries);

/// Whether the entry's object has a possible size, and ends by `objects_end`.
bool lies_within(const Slot& slot, std::uint64_t objects_end);

/// The size of a pack's table, from the last kPackTrailerSize bytes of the pack.
std::uint64_t parse_table_size(const PackRef& pack, ByteSpan trailer);
/// `end` is what encode_pack_table() gave. Like the functions around it, this throws CorruptError
/// if the bytes are damaged.
void check_pack_table(const PackRef& pack, ByteSpan end);
/// For a table that has been checked.
std::vector<PackEntry> parse_pack_table(const PackRef& pack, ByteSpan end);

}  // namespace tensorcas
