#include "store/format/pack.h"

#include <array>
#include <cerrno>

#include "support/checksum.h"
#include "support/text.h"

namespace tensorcas {
namespace {

using Magic = std::array<char, 8>;
constexpr Magic kPackMagic = {'t', 'c', 'a', 's', 'p', 'a', 'c', 'k'};

struct Trailer {
  std::uint64_t table_size;
  std::uint64_t table_checksum;
  Magic magic;
};

static_assert(sizeof(Lineage) == 56 && sizeof(Trailer) == kPackTrailerSize);

constexpr std::uint64_t kPlainRowSize = 56;
constexpr std::uint16_t kHasLineage = 1;

constexpr std::uint64_t kUsualTableSize = std::uint64_t{48} << 10;
constexpr std::uint64_t kMaxTableSize = std::uint64_t{256} << 20;

std::uint64_t table_checksum(const PackId& id, ByteSpan table) {
  return checksum(table, WireReader(id, "a pack's name").get<std::uint64_t>());
}

Bytes read_table_bytes(Backend& backend, const PackRef& pack) {
  const std::string name = pack_file(pack.id);
  const auto file = backend.open_sized(name, pack.size);
  if (!file) throw CorruptError(name + " is missing");
  if (file->size() != pack.size || pack.size < sizeof(Trailer)) {
    throw CorruptError(name + " does not have the size that was written");
  }
  // Most tables then come with the same request.
  Bytes tail(std::min(pack.size, backend.is_remote() ? kUsualTableSize : sizeof(Trailer)));
  if (read_from_pack(*file, pack.size - tail.size(), tail) != tail.size()) {
    throw CorruptError(name + " is missing or cut short");
  }
  const auto trailer = WireReader(ByteSpan(tail).last(sizeof(Trailer)), "a pack").get<Trailer>();
  tail.resize(tail.size() - sizeof trailer);
  const std::uint64_t table_end = pack.size - sizeof trailer;
  if (trailer.magic != kPackMagic || trailer.table_size > std::min(table_end, kMaxTableSize)) {
    throw CorruptError("the end of " + name + " is damaged");
  }
  Bytes table(trailer.table_size);
  const ByteSpan known = ByteSpan(tail).last(std::min(tail.size(), table.size()));
  std::ranges::copy_backward(known, table.end());
  read_from_pack(*file, table_end - table.size(),
                 std::span(table).first(table.size() - known.size()));
  if (table_checksum(pack.id, table) != trailer.table_checksum) {
    throw CorruptError("the table of " + name + " is damaged");
  }
  return table;
}

}  // namespace

void put_slot(WireWriter& out, const Slot& slot) {
  out.put(slot.checksum).put(slot.offset).put(slot.stored_size).put(slot.size);
  out.put(slot.form).put(slot.codec).put(slot.lineage ? kHasLineage : std::uint16_t{0});
  if (slot.lineage) out.put(*slot.lineage);
}

Slot get_slot(WireReader& in) {
  Slot slot{in.get<std::uint64_t>(), in.get<std::uint32_t>(), in.get<std::uint32_t>(),
            in.get<std::uint32_t>(), in.get<Form>(),          in.get<Codec>()};
  const auto flags = in.get<std::uint16_t>();
  if (flags > kHasLineage || slot.form > Form::kNode || slot.codec > Codec::kDictionary) {
    refuse_newer("a new kind of pack entry");
  }
  if (flags == kHasLineage) slot.lineage = in.get<Lineage>();
  in.expect(slot.lineage ? slot.lineage->elements.is_valid() && slot.form == Form::kChunk
                         : !needs_base(slot.codec),
            "a lineage is invalid");
  return slot;
}

std::uint64_t footprint(const Slot& slot) {
  return slot.stored_size + kPlainRowSize + (slot.lineage ? sizeof(Lineage) : 0);
}

PackId new_pack_id(WriterTag writer) {
  PackId id = random_id();
  std::memcpy(&id[id.size() - sizeof writer], &writer, sizeof writer);
  return id;
}

WriterTag writer_of(const PackId& id) {
  return WireReader(ByteSpan(id).last(sizeof(WriterTag)), "a pack's name").get<WriterTag>();
}

std::string pack_file(const PackId& id) { return std::string(kPackFolder) + "/" + to_hex(id); }

std::uint64_t object_checksum(const Address& address, ByteSpan decoded) {
  return checksum(decoded, address.first_word());
}

Bytes encode_pack_table(const PackId& id, std::span<const PackEntry> entries) {
  WireWriter out;
  for (const PackEntry& entry : entries) put_slot(out.put(entry.address), entry.slot);
  return out.put(Trailer{out.bytes().size(), table_checksum(id, out.bytes()), kPackMagic}).take();
}

std::size_t read_from_pack(FileReader& file, std::uint64_t offset, MutableByteSpan into,
                           decltype(&FileReader::read) read) {
  for (bool is_retry = false;; is_retry = true) {
    try {
      return (file.*read)(offset, into);
    } catch (const IoError& error) {
      if (error.code() != EIO) throw;
      if (is_retry) throw CorruptError(error.what());
    }
  }
}

bool lies_within(const Slot& slot, std::uint64_t objects_end) {
  return slot.size <= kChunkSize && slot.stored_size <= slot.size &&
         std::uint64_t{slot.offset} + slot.stored_size <= objects_end;
}

bool is_intact(Backend& backend, const PackRef& pack) {
  try {
    read_table_bytes(backend, pack);
    return true;
  } catch (const CorruptError&) {
    return false;
  }
}

std::vector<PackEntry> read_pack_table(Backend& backend, const PackRef& pack) {
  const std::string name = pack_file(pack.id);
  const Bytes table = read_table_bytes(backend, pack);
  const std::uint64_t objects_end = pack.size - sizeof(Trailer) - table.size();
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
