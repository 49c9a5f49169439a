#include "clients/structure/conversion.h"

#include <map>

namespace tensorcas::structure {

bool is_floating(const DType& dtype) {
  // The 4-bit dtype packs two numbers into an element.
  return dtype.name == "bfloat16" ||
         (dtype.name.starts_with("float") && !dtype.name.starts_with("float4"));
}

std::vector<Conversion> plan_conversions(Snapshot& snapshot, std::span<const std::size_t> entries,
                                         const DType& to) {
  // Tensors can go on sharing memory only if their elements lie on one grid.
  std::map<std::tuple<std::string, std::uint32_t, std::uint64_t>, std::vector<std::size_t>> grids;
  auto entry = entries.begin();
  for (const auto& [layout, storage] : snapshot.tensors(entries)) {
    const DType& from = layout.dtype;
    if (is_floating(from) && from != to)
      grids[{from.name, from.size, layout.offset % from.size}].push_back(*entry);
    ++entry;
  }
  std::vector<Conversion> conversions;
  for (const auto& [grid, alike] : grids) {
    for (Region& region : snapshot.plan(alike)) {
      const DType from = region.members.front().layout.dtype;
      const std::uint64_t count = region.size / from.size;
      Layout flat = Layout::contiguous(from, {static_cast<std::int64_t>(count)});
      flat.offset = region.offset;
      region.size = count * to.size;
      for (auto& [member, layout] : region.members) {
        layout.dtype = to;
        layout.offset = layout.offset / from.size * to.size;
      }
      const Address storage = region.storage;
      conversions.push_back({{std::move(flat), storage}, std::move(region)});
    }
  }
  return conversions;
}

}  // namespace tensorcas::structure
