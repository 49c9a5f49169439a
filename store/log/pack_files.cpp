#include "store/log/pack_files.h"

#include <algorithm>

#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

/// Returns the table with the trailer that follows it.
Bytes read_checked_table(Backend& backend, const PackRef& pack) {
  const std::string name = pack_file(pack.id);
  const auto file = backend.open_sized(name, pack.size);
  if (!file) throw CorruptError(name + " is missing");
  if (file->size() != pack.size || pack.size < kPackTrailerSize) {
    throw CorruptError(name + " does not have the size that was written");
  }
  // From a server, most tables then come with the same request as their trailer.
  constexpr std::uint64_t kUsualTableSize = std::uint64_t{48} << 10;
  Bytes tail(std::min(pack.size, backend.is_remote() ? kUsualTableSize : kPackTrailerSize));
  if (read_from_pack(*file, pack.size - tail.size(), tail) != tail.size()) {
    throw CorruptError(name + " is missing or cut short");
  }
  Bytes end(parse_table_size(pack, ByteSpan(tail).last(kPackTrailerSize)) + kPackTrailerSize);
  const ByteSpan known = ByteSpan(tail).last(std::min(tail.size(), end.size()));
  std::ranges::copy_backward(known, end.end());
  read_from_pack(*file, pack.size - end.size(), std::span(end).first(end.size() - known.size()));
  check_pack_table(pack, end);
  return end;
}

}  // namespace

std::vector<PackId> list_packs(Backend& backend) {
  std::vector<PackId> ids;
  for (const std::string& name : backend.list(kPackFolder)) {
    if (const auto id = parse_pack_id(name)) ids.push_back(*id);
  }
  return ids;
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

bool is_intact(Backend& backend, const PackRef& pack) {
  return unless_damaged([&] { return read_checked_table(backend, pack); }).has_value();
}

std::vector<PackEntry> read_pack_table(Backend& backend, const PackRef& pack) {
  return parse_pack_table(pack, read_checked_table(backend, pack));
}

}  // namespace tensorcas
