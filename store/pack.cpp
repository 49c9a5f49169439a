#include "store/pack.h"

#include <array>

#include "store/checksum.h"
#include "store/text.h"
#include "store/wire.h"

namespace tensorcas {
namespace {

using Magic = std::array<char, 8>;
constexpr Magic kMagic = {'t', 'c', 'a', 's', 'p', 'a', 'c', 'k'};

struct Trailer {
  std::uint64_t table_size;
  std::uint64_t table_checksum;
  Magic magic;
};

static_assert(sizeof(PackEntry) == 56 && sizeof(Trailer) == 24);

constexpr std::uint64_t kMaxTableSize = std::uint64_t{256} << 20;

std::uint64_t table_checksum(const PackId& id, ByteSpan table) {
  return checksum(table, WireReader(id, "a pack's name").get<std::uint64_t>());
}

}  // namespace

std::string pack_file(const PackId& id) { return "packs/" + to_hex(id); }

std::uint64_t object_checksum(const Address& address, ByteSpan decoded) {
  return checksum(decoded, address.first_word());
}

Bytes encode_pack_table(const PackId& id, std::span<const PackEntry> entries) {
  WireWriter out;
  for (const PackEntry& entry : entries) out.put(entry);
  return out.put(Trailer{out.bytes().size(), table_checksum(id, out.bytes()), kMagic}).take();
}

std::vector<PackEntry> read_pack_table(Backend& backend, const PackRef& pack) {
  const std::string name = pack_file(pack.id);
  const auto file = backend.open(name);
  if (!file) throw CorruptError(name + " is missing");

  Trailer trailer{};
  if (file->size() != pack.size || pack.size < sizeof trailer) {
    throw CorruptError(name + " does not have the size that was written");
  }
  const std::uint64_t table_end = pack.size - sizeof trailer;
  file->read(table_end, std::as_writable_bytes(std::span(&trailer, 1)));
  if (trailer.magic != kMagic || trailer.table_size > std::min(table_end, kMaxTableSize)) {
    throw CorruptError("the end of " + name + " is damaged");
  }

  const std::uint64_t objects_end = table_end - trailer.table_size;
  Bytes table(trailer.table_size);
  file->read(objects_end, table);
  WireReader in(table, name.c_str());
  in.expect(table_checksum(pack.id, table) == trailer.table_checksum, "its table's checksum fails");

  std::vector<PackEntry> entries;
  entries.reserve(table.size() / sizeof(PackEntry));
  while (!in.at_end()) {
    const Slot& slot = entries.emplace_back(in.get<PackEntry>()).slot;
    if (slot.reserved != 0 || slot.form > Form::kNode) refuse_newer("a new kind of pack entry");
    in.expect(slot.size <= kChunkSize && slot.stored_size <= slot.size &&
                  std::uint64_t{slot.offset} + slot.stored_size <= objects_end,
              "an object lies outside it");
  }
  return entries;
}

}  // namespace tensorcas
