#pragma once

// A pack is a file of encoded objects. Its body ends with a checksummed table of them, and parity
// follows the body. These types describe packs, and where an object lies in one.

#include <algorithm>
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

struct PackId {
  /// A file in packs/ as version 1 wrote it, or one with parity.
  static constexpr std::uint64_t kWithoutParity = 0;
  static constexpr std::uint64_t kWithParity = 1;

  RandomId random{};
  /// One of those two or, for an inline pack, 1 more than the number of its record.
  std::uint64_t home = kWithParity;

  /// An inline pack shares one file with the record that added it.
  bool is_inline() const { return home > kWithParity; }
  std::uint64_t record() const { return home - 1; }
  PackId in_record(std::uint64_t number) const { return {random, number + 1}; }

  friend auto operator<=>(const PackId&, const PackId&) = default;
};

struct PackRef {
  PackId id{};
  std::uint64_t size = 0;
};

/// What the log says about one pack.
struct PackStatus {
  /// gc first retires a pack that no name needs, and a save can still revive it. Later gc drops it.
  enum class State : std::uint8_t { kLive, kRetired, kDropped };

  PackRef ref{};
  std::uint64_t added = 0;  ///< The number of the first record that mentions it.
  std::uint64_t since = 0;  ///< The number of the record that gave it its state.
  State state = State::kLive;
  bool is_suspect = false;  ///< Whether damage has been found in it.
  /// It is one of many that came with a manifest, so an index reads its table only when it must.
  bool is_bulk = false;

  bool is_live() const { return state == State::kLive; }
  bool is_retired() const { return state == State::kRetired; }
  bool is_dropped() const { return state == State::kDropped; }
};

void put_pack_status(WireWriter& out, const PackStatus& status);
PackStatus get_pack_status(WireReader& in);

enum class Form : std::uint8_t { kChunk = 0, kNode = 1 };

/// How a chunk descends from those in the same place in earlier snapshots.
struct Lineage {
  /// What a delta is the difference from. For a whole copy, the start of the chain that it ended.
  Address base{};
  std::uint64_t history = 0;  ///< The first word of the oldest ancestor's address.
  /// A delta's run: the whole copy of its chain, and all that have descended from it up to this
  /// one.
  std::uint64_t run_bytes = 0;
  std::uint16_t run_length = 0;
  Elements elements{};
  std::uint32_t generation = 0;
};

/// The most deltas in a chain.
inline constexpr std::uint8_t kMostDepth = 32;

/// Where in its pack one copy of an object lies, and how to decode and check it.
struct Slot {
  std::uint64_t checksum = 0;
  std::uint32_t offset = 0;
  std::uint32_t stored_size = 0;
  std::uint32_t size = 0;
  Form form = Form::kChunk;
  Codec codec = Codec::kRaw;
  std::optional<Lineage> lineage{};
  /// 0 for a whole copy. The base of a delta is read only from a copy of lower depth, so no race
  /// between writers can make a cycle.
  std::uint8_t depth = 0;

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

/// One way to read an object: a copy and, if that is a delta, the chain of its bases.
struct Location {
  Copy copy{};
  /// Each is a copy of the base of the one before, and the last is whole.
  std::vector<Copy> bases{};

  /// Number 0 is the copy, and the bases follow.
  const Copy& at(std::size_t number) const { return number == 0 ? copy : bases[number - 1]; }
  const Address& address_at(std::size_t number, const Address& own) const {
    return number == 0 ? own : *at(number - 1).slot.base();  // NOLINT: callers keep `own`.
  }
  const Copy& whole() const { return at(bases.size()); }
  /// The location of one of them.
  Location from(std::size_t number) const {
    return {at(number), {bases.begin() + static_cast<std::ptrdiff_t>(number), bases.end()}};
  }
  /// That of a delta which rests on this.
  Location under(const Copy& delta) const;

  template <class Predicate>
  bool any_of(const Predicate& holds) const {
    return holds(copy) || std::any_of(bases.begin(), bases.end(), holds);
  }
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

/// A pack of up to this size has no parity, which would be larger than the pack. It ends with a
/// checksum instead, and has a twin: a second file with the same bytes, which is not synced.
inline constexpr std::uint64_t kLargestTwinnedPack = std::uint64_t{72} << 10;
inline bool has_twin(const PackRef& pack) {
  return pack.id.home != PackId::kWithoutParity && pack.size <= kLargestTwinnedPack;
}
/// For an inline pack this is the spare of its record.
inline std::string twin_file(const PackId& id) { return "spare-" + pack_file(id); }
/// Whether these are the undamaged bytes of a pack that has a twin.
bool is_sound_twin(ByteSpan file);

/// The size of the file for objects and a table that take this much.
std::uint64_t pack_size_for(std::uint64_t content);
inline std::uint64_t size_with_twin(const PackRef& pack) {
  return has_twin(pack) ? 2 * pack.size : pack.size;
}

/// Where the table's trailer ends. Throws CorruptError if no pack can have this size.
std::uint64_t body_size(const PackRef& pack);

/// What ends the body of a pack.
Bytes encode_pack_table(const PackId& id, std::span<const PackEntry> entries);

/// Whether the entry's object has a possible size, and ends by `objects_end`.
bool lies_within(const Slot& slot, std::uint64_t objects_end);

/// The size of a pack's table, from the last kPackTrailerSize bytes of its body.
std::uint64_t parse_table_size(const PackRef& pack, ByteSpan trailer);
/// `end` is what encode_pack_table() gave. Like the functions around it, this throws CorruptError
/// if the bytes are damaged.
void check_pack_table(const PackRef& pack, ByteSpan end);
/// For a table that has been checked.
std::vector<PackEntry> parse_pack_table(const PackRef& pack, ByteSpan end);

}  // namespace tensorcas
