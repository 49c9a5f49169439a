#include "store/log/pack_files.h"

#include <algorithm>

#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

Bytes read_before(FileReader& file, const PackRef& pack, std::uint64_t end, std::uint64_t size) {
  Bytes bytes(std::min(size, end));
  if (read_from_pack(file, end - bytes.size(), bytes) != size) {
    throw CorruptError(pack_file(pack.id) + " is missing or cut short");
  }
  return bytes;
}

/// Returns the table with the trailer that follows it.
Bytes read_checked_table(FileReader& file, const PackRef& pack, bool is_remote) {
  // From a server, most tables then come with the same request as their trailer.
  constexpr std::uint64_t kUsualTableSize = std::uint64_t{48} << 10;
  const std::uint64_t body = body_size(pack);
  const Bytes tail =
      read_before(file, pack, body, std::min(body, is_remote ? kUsualTableSize : kPackTrailerSize));
  const std::uint64_t size =
      parse_table_size(pack, ByteSpan(tail).last(kPackTrailerSize)) + kPackTrailerSize;
  Bytes end = size <= tail.size() ? copy_of(ByteSpan(tail).last(size))
                                  : read_before(file, pack, body, size);
  check_pack_table(pack, end);
  return end;
}

Bytes read_checked_table(Backend& backend, const PackRef& pack) {
  const std::string name = pack_file(pack.id);
  const auto file = backend.open_sized(name, pack.size);
  if (!file) throw CorruptError(name + " is missing");
  if (file->size() != pack.size)
    throw CorruptError(name + " does not have the size that was written");
  return read_checked_table(*file, pack, backend.is_remote());
}

}  // namespace

std::vector<PackId> list_packs(Backend& backend) {
  std::vector<PackId> ids;
  for (const std::string& name : backend.list(kPackFolder)) {
    if (const auto id = parse_pack_id(name)) ids.push_back(*id);
  }
  return ids;
}

bool is_intact(Backend& backend, const PackRef& pack) {
  return unless_damaged([&] { return read_checked_table(backend, pack); }).has_value();
}

std::vector<PackEntry> read_pack_table(Backend& backend, const PackRef& pack, bool* was_mended) {
  try {
    return parse_pack_table(pack, read_checked_table(backend, pack));
  } catch (const CorruptError&) {
    const auto mended = MendedPack::open(backend, pack.id, pack.size);
    if (!mended) throw;
    const auto end = unless_damaged([&] { return read_checked_table(*mended, pack, false); });
    if (!end) throw;
    if (was_mended != nullptr) *was_mended = true;
    return parse_pack_table(pack, *end);
  }
}

Bytes read_inline_record(FileReader& file, std::uint64_t number) {
  const PackRef pack{PackId().in_record(number), file.size()};
  std::uint64_t end = body_size(pack);
  end -= kPackTrailerSize + parse_table_size(pack, read_before(file, pack, end, kPackTrailerSize));
  const Bytes size = read_before(file, pack, end, sizeof(std::uint32_t));
  return read_before(file, pack, end - size.size(),
                     WireReader(size, "a pack").get<std::uint32_t>());
}

}  // namespace tensorcas
