#include "store/maintenance/repacking.h"

#include <algorithm>

namespace tensorcas {

std::vector<PackUse> worth_repacking(std::vector<PackUse> packs, std::uint64_t merge_until,
                                     std::uint64_t old_bytes) {
  constexpr std::uint64_t kToleratedPart = 40;
  constexpr std::uint64_t kSmallPack = std::uint64_t{4} << 20;
  constexpr std::size_t kFewestToMerge = 4;

  std::uint64_t kept = 0;
  std::uint64_t waste = 0;
  for (const PackUse& use : packs) {
    kept += use.kept_bytes;
    waste += use.waste();
  }
  std::erase_if(packs, [](const PackUse& use) { return !use.may_move; });
  std::ranges::sort(packs, {}, [](const PackUse& use) {
    return static_cast<double>(use.kept_bytes) / static_cast<double>(use.pack->object_bytes);
  });

  std::vector<PackUse> picked;
  std::vector<PackUse> small;
  for (const PackUse& use : packs) {
    const bool gets_parity =
        use.pack->ref.id.home == PackId::kWithoutParity && use.kept_bytes <= old_bytes;
    if (gets_parity || use.pack->is_suspect || use.pack->health == Health::kDamaged ||
        (waste > kept / kToleratedPart && use.waste() > 0)) {
      if (gets_parity) old_bytes -= use.kept_bytes;
      waste -= use.waste();
      picked.push_back(use);
    } else if (use.pack->ref.size < kSmallPack && use.pack->added <= merge_until) {
      small.push_back(use);
    }
  }
  if (small.size() >= kFewestToMerge) picked.insert(picked.end(), small.begin(), small.end());
  return picked;
}

}  // namespace tensorcas
