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
      if (packs != nullptr && location.bases.empty()) packs->add({address, slot}, object->stored);
      if (packs != nullptr && !location.bases.empty()) {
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
      // One base can bring back many deltas, so it tries the far end of the chain first.
      std::vector<Address> chain = {address};
      for (int depth = kMostDepth + 1; depth > 1;) {
        const std::vector<const StoredCopy*> own = log_.copies(chain.back());
        const auto delta = std::ranges::find_if(own, [&](const StoredCopy* each) {
          return each->depth > 0 && each->depth < depth && each->health == Health::kUnread;
        });
        if (delta == own.end()) break;
        depth = (*delta)->depth;
        chain.push_back(*(*delta)->base());
      }
      while (!chain.empty() && !copy(chain.back(), packs)) chain.pop_back();
    }
  };
  dry_run_ ? fill(nullptr)
           : void(add_copies(log_, store_, [&](PackWriter& packs) { fill(&packs); }));
  return fetched.size();
}

}  // namespace tensorcas
