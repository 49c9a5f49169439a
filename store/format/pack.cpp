#include "store/format/pack.h"

#include <array>

#include "kernels/cpu/blake3.h"
#include "store/format/node_format.h"
#include "store/format/parity.h"
#include "store/format/record.h"
#include "support/checksum.h"
#include "support/text.h"

namespace tensorcas {
namespace {

using Magic = std::array<char, 8>;
constexpr Magic kPackMagic = {'t', 'c', 'a', 's', 'p', 'a', 'c', 'k'};

constexpr std::string_view kParitySuffix = ".2";

struct Trailer {
  std::uint64_t table_size;
  std::uint64_t table_checksum;
  Magic magic;
};

static_assert(sizeof(Lineage) == 56 && sizeof(Trailer) == kPackTrailerSize);

constexpr std::uint64_t kPlainRowSize = 56;
constexpr std::uint8_t kHasLineage = 1;

constexpr std::uint64_t kMaxTableSize = std::uint64_t{256} << 20;

std::uint64_t table_checksum(const PackId& id, ByteSpan table) {
  return checksum(table, WireReader(id.random, "a pack's name").get<std::uint64_t>());
}

}  // namespace

void put_slot(WireWriter& out, const Slot& slot) {
  out.put(slot.checksum).put(slot.offset).put(slot.stored_size).put(slot.size);
  out.put(slot.form).put(slot.codec).put(slot.lineage ? kHasLineage : std::uint8_t{0});
  out.put<std::uint8_t>(slot.depth > 0 ? slot.depth - 1 : 0);
  if (slot.lineage) out.put(*slot.lineage);
}

Slot get_slot(WireReader& in) {
  Slot slot{in.get<std::uint64_t>(), in.get<std::uint32_t>(), in.get<std::uint32_t>(),
            in.get<std::uint32_t>(), in.get<Form>(),          in.get<Codec>()};
  const auto flags = in.get<std::uint8_t>();
  const auto deltas_below = in.get<std::uint8_t>();
  if (flags > kHasLineage || slot.form > Form::kNode || slot.codec > Codec::kLast ||
      deltas_below >= (needs_base(slot.codec) ? kMostDepth : 1)) {
    refuse_newer("a new kind of pack entry");
  }
  if (needs_base(slot.codec)) slot.depth = deltas_below + 1;
  if (flags == kHasLineage) slot.lineage = in.get<Lineage>();
  in.expect(slot.lineage ? slot.lineage->elements.is_valid() && slot.form == Form::kChunk
                         : !needs_base(slot.codec),
            "a lineage is invalid");
  return slot;
}

Location Location::under(const Copy& delta) const {
  Location longer{delta, {copy}};
  longer.bases.insert(longer.bases.end(), bases.begin(), bases.end());
  return longer;
}

std::uint64_t size_in_pack(const Slot& slot) {
  return slot.stored_size + kPlainRowSize + (slot.lineage ? sizeof(Lineage) : 0);
}

void put_pack_status(WireWriter& out, const PackStatus& status) {
  out.put(status.ref).put(status.added).put(status.since).put(status.state);
  out.put<std::uint8_t>(status.is_suspect ? 1 : 0).put<std::uint8_t>(status.is_bulk ? 1 : 0);
}

PackStatus get_pack_status(WireReader& in) {
  const PackStatus status{in.get<PackRef>(),           in.get<std::uint64_t>(),
                          in.get<std::uint64_t>(),     in.get<PackStatus::State>(),
                          in.get<std::uint8_t>() != 0, in.get<std::uint8_t>() != 0};
  in.expect(status.state <= PackStatus::State::kDropped, "a pack's state is invalid");
  return status;
}

PackId new_pack_id(WriterTag writer) {
  RandomId random = random_id();
  std::memcpy(&random[random.size() - sizeof writer], &writer, sizeof writer);
  return {random};
}

WriterTag writer_of(const PackId& id) {
  return WireReader(ByteSpan(id.random).last(sizeof(WriterTag)), "a pack's name").get<WriterTag>();
}

std::string pack_file(const PackId& id) {
  if (id.is_inline()) return log_file(id.record());
  return (kPackFolder + ("/" + to_hex(id.random)))
      .append(id.home == PackId::kWithParity ? kParitySuffix : "");
}

std::optional<PackId> parse_pack_id(std::string_view text) {
  PackId id{.home = text.ends_with(kParitySuffix) ? PackId::kWithParity : PackId::kWithoutParity};
  if (id.home == PackId::kWithParity) text.remove_suffix(kParitySuffix.size());
  return from_hex(text, id.random) ? std::optional(id) : std::nullopt;
}

bool is_sound_twin(ByteSpan file) {
  if (file.size() < kPackTrailerSize) return false;
  WireReader in(file, "a pack");
  const std::uint64_t expected = checksum(in.raw(file.size() - sizeof expected));
  return in.get<std::uint64_t>() == expected;
}

std::uint64_t pack_size_for(std::uint64_t content) {
  const std::uint64_t twinned = content + sizeof(std::uint64_t);
  return twinned <= kLargestTwinnedPack
             ? twinned
             : size_with_parity((content + kShardSize - 1) / kShardSize * kShardSize);
}

std::uint64_t body_size(const PackRef& pack) {
  const std::uint64_t body = pack.id.home == PackId::kWithoutParity ? pack.size
                             : has_twin(pack)
                                 ? pack.size - std::min(pack.size, sizeof(std::uint64_t))
                                 : size_without_parity(pack.size).value_or(0);
  if (body < kPackTrailerSize) throw CorruptError(pack_file(pack.id) + " has an impossible size");
  return body;
}

Address address_of(Form form, ByteSpan bytes) {
  return form == Form::kNode ? hash_node(bytes) : kernels::blake3(bytes);
}

Bytes encode_pack_table(const PackId& id, std::span<const PackEntry> entries) {
  std::size_t size = sizeof(Trailer);
  for (const auto& [address, slot] : entries) size += size_in_pack(slot) - slot.stored_size;
  WireWriter out(size);
  for (const PackEntry& entry : entries) put_slot(out.put(entry.address), entry.slot);
  return out.put(Trailer{out.bytes().size(), table_checksum(id, out.bytes()), kPackMagic}).take();
}

bool lies_within(const Slot& slot, std::uint64_t objects_end) {
  return slot.size <= kChunkSize && slot.stored_size <= slot.size &&
         std::uint64_t{slot.offset} + slot.stored_size <= objects_end;
}

std::uint64_t parse_table_size(const PackRef& pack, ByteSpan trailer) {
  const auto [size, table_checksum, magic] = WireReader(trailer, "a pack").get<Trailer>();
  if (magic != kPackMagic || size > std::min(body_size(pack) - sizeof(Trailer), kMaxTableSize)) {
    throw CorruptError("the end of " + pack_file(pack.id) + " is damaged");
  }
  return size;
}

void check_pack_table(const PackRef& pack, ByteSpan end) {
  WireReader in(end, "a pack");
  const ByteSpan table = in.raw(end.size() - sizeof(Trailer));
  if (table_checksum(pack.id, table) != in.get<Trailer>().table_checksum) {
    throw CorruptError("the table of " + pack_file(pack.id) + " is damaged");
  }
}

std::vector<PackEntry> parse_pack_table(const PackRef& pack, ByteSpan end) {
  const std::string name = pack_file(pack.id);
  const ByteSpan table = end.first(end.size() - sizeof(Trailer));
  const std::uint64_t objects_end = body_size(pack) - end.size();
  WireReader in(table, name.c_str());
  std::vector<PackEntry> entries;
  entries.reserve(table.size() / kPlainRowSize);
  while (!in.at_end()) {
    const Slot& slot = entries.emplace_back(PackEntry{in.get<Address>(), get_slot(in)}).slot;
    in.expect(lies_within(slot, objects_end), "an object lies outside it");
  }
  return entries;
}

}  // namespace tensorcas
