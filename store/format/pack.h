#pragma once

// The pack file format: encoded objects, then a checksummed table of them.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "store/codec/codec.h"
#include "support/posix.h"
#include "support/wire.h"
#include "tensorcas/address.h"
#include "tensorcas/backend.h"

namespace tensorcas {

inline constexpr const char* kPackFolder = "packs";
/// A pack ends with the object that takes it past this size.
inline constexpr std::uint64_t kPackSize = std::uint64_t{64} << 20;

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
  std::uint64_t family = 0;  ///< The first word of the oldest ancestor's address.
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
struct Source {
  Copy copy{};
  std::optional<Copy> base{};
};

inline constexpr std::uint64_t kPackTrailerSize = 24;

/// What the entry takes in a pack, with its row of the table.
std::uint64_t footprint(const Slot& slot);

/// Ends a pack's id, and ties it to the marker of the operation that wrote it.
using WriterTag = std::uint64_t;
PackId new_pack_id(WriterTag writer);
WriterTag writer_of(const PackId& id);

std::string pack_file(const PackId& id);

/// Seeded with the address, so that the right bytes of another object fail too.
std::uint64_t object_checksum(const Address& address, ByteSpan decoded);

/// What follows the last object of a pack.
Bytes encode_pack_table(const PackId& id, std::span<const PackEntry> entries);

/// Calls `read`, but what a disk cannot read on a second try is a CorruptError.
std::size_t read_from_pack(FileReader& file, std::uint64_t offset, MutableByteSpan into,
                           decltype(&FileReader::read) read = &FileReader::read);

/// Whether the entry's object has a possible size, and ends by `objects_end`.
bool lies_within(const Slot& slot, std::uint64_t objects_end);

/// Whether the file is there, with the size and the table that were written.
bool is_intact(Backend& backend, const PackRef& pack);

/// Throws CorruptError if the file is missing, has another size, or its table is damaged.
std::vector<PackEntry> read_pack_table(Backend& backend, const PackRef& pack);

}  // namespace tensorcas
