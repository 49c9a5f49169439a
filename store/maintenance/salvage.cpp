#include "store/maintenance/salvage.h"

#include <algorithm>

#include "store/maintenance/add_copies.h"
#include "store/maintenance/verify.h"

namespace tensorcas {
namespace {

/// Rules out nearly every offset without the cost of an exception.
bool looks_like_row(ByteSpan rest, std::size_t at) {
  constexpr std::size_t kHashes = sizeof(Address) + sizeof(std::uint64_t);
  WireReader in(rest.subspan(kHashes), "a row");
  const Slot slot{0,
                  in.get<std::uint32_t>(),
                  in.get<std::uint32_t>(),
                  in.get<std::uint32_t>(),
                  in.get<Form>(),
                  in.get<Codec>()};
  return slot.form <= Form::kNode && slot.codec <= Codec::kLast && in.get<std::uint8_t>() <= 1 &&
         in.get<std::uint8_t>() < (needs_base(slot.codec) ? kMostDepth : 1) &&
         slot.stored_size > 0 && lies_within(slot, at) &&
         std::ranges::count(rest.first(kHashes), std::byte{0}) < 8;
}

}  // namespace

std::vector<PackEntry> guess_rows(ByteSpan pack) {
  const std::size_t row_size = size_in_pack({});
  std::vector<PackEntry> rows;
  std::uint64_t claimed = 0;  // Bounds the work on data that happens to look like rows.
  for (std::size_t end = pack.size(); end >= row_size && claimed <= 4 * pack.size(); --end) {
    const std::size_t at = end - row_size;
    if (!looks_like_row(pack.subspan(at), at)) continue;
    WireReader in(pack.subspan(at), "a row");
    const auto row = unless_damaged([&] { return PackEntry{in.get<Address>(), get_slot(in)}; });
    if (row) claimed += size_in_pack(rows.emplace_back(*row).slot);
  }
  std::ranges::reverse(rows);
  return rows;
}

std::vector<PackEntry> guess_rows(Backend& backend, const PackId& pack) {
  const auto file = backend.open(pack_file(pack));
  if (!file) return {};
  Bytes bytes(std::min(file->size(), 2 * kLargestPack));
  read_what_is_left(*file, 0, bytes);
  return guess_rows(bytes);
}

std::size_t salvage(const StoreContext& store, ReplayedLog& log, const PackId& pack,
                    std::vector<PackEntry> remembered, bool dry_run) {
  std::vector<PackEntry> rows = guess_rows(*store.backend, pack);
  rows.insert(rows.end(), remembered.begin(), remembered.end());
  std::ranges::stable_sort(rows, {}, [](const PackEntry& row) { return row.slot.depth; });

  PackReader reader(*store.backend);
  std::unordered_map<Address, Location> rescued;
  const auto location_of_row = [&](const PackEntry& row) -> std::optional<Location> {
    const Copy copy{pack, row.slot};
    if (row.slot.depth == 0) return Location{copy};
    const auto own = rescued.find(*row.slot.base());
    if (own != rescued.end() && own->second.copy.slot.depth < row.slot.depth)
      return own->second.under(copy);
    const std::optional<Location> base = find_sound_base(log, row.slot, reader);
    return base ? std::optional(base->under(copy)) : std::nullopt;
  };
  std::erase_if(rows, [&](const PackEntry& row) {
    // A deeper copy would not do for the deltas that rest on this one.
    if (rescued.contains(row.address) ||
        find_sound_copy(log, row.address, Trust::kNone, reader, row.slot.depth + 1) != nullptr)
      return true;
    const auto location = location_of_row(row);
    return !location || !reader.is_sound(row.address, *location) ||
           !rescued.emplace(row.address, *location).second;
  });

  if (!dry_run && !rows.empty()) {
    add_copies(log, store, [&](PackWriter& packs) {
      for (const PackEntry& row : rows) {
        packs.add(row, reader.fetch_both(row.address, rescued.at(row.address)).stored);
      }
    });
  }
  return rows.size();
}

}  // namespace tensorcas
