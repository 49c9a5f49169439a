#include "store/maintenance/fetch_lost.h"

#include "store/maintenance/add_copies.h"
#include "store/read/read_session.h"
#include "store/write/object_encoder.h"
#include "support/progress.h"

namespace tensorcas {

std::size_t LostObjectFetcher::fetch(const std::set<Address>& lost, const Hooks& hooks) {
  ReadSession other(other_);
  other.log.widen();
  ObjectEncoder encoder;
  Progress progress(hooks);
  std::set<Address> fetched;
  const auto copy = [&](const Address& address, PackWriter* packs) {
    if (!tried_.insert(address).second) return fetched.contains(address);
    for (Location& location : std::vector(other.log.locate({&address, 1}).front())) {
      location.copy.is_suspect = true;  // That has its address recomputed.
      const auto object =
          unless_damaged([&] { return other.readers[0].fetch_both(address, location); });
      if (!object) continue;
      const Slot& slot = location.copy.slot;
      if (packs != nullptr && !location.base) packs->add({address, slot}, object->stored);
      if (packs != nullptr && location.base) {
        encoder.encode(
            {{{address, slot.form, object->decoded, slot.lineage.value_or(Lineage()).elements}}},
            [](std::size_t /*job*/) { return std::optional<ConstBuffer>(); },
            [&](std::size_t /*job*/, const EncodedObject& whole) {
              packs->add(whole.entry, whole.bytes);
            });
      }
      progress.advance(slot.size);
      return fetched.insert(address).second;
    }
    return false;
  };
  const auto fill = [&](PackWriter* packs) {
    for (const Address& address : lost) {
      // One base can bring back many deltas.
      const auto gets_its_base = [&](const StoredCopy* own) {
        return own->base() != nullptr && own->health == Health::kUnread &&
               copy(*own->base(), packs);
      };
      if (std::ranges::none_of(log_.copies(address), gets_its_base)) copy(address, packs);
    }
  };
  dry_run_ ? fill(nullptr)
           : void(add_copies(log_, store_, [&](PackWriter& packs) { fill(&packs); }));
  return fetched.size();
}

}  // namespace tensorcas
