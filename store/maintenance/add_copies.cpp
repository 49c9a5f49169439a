#include "store/maintenance/add_copies.h"

namespace tensorcas {

std::vector<PackRef> add_copies(ReplayedLog& log, const StoreContext& store,
                                const std::function<void(PackWriter&)>& fill) {
  // It reads nothing that it could not do without, so it holds no gc back.
  Marker marker(*store.backend, UINT64_MAX);
  PackWriter writer(*store.backend, marker, store.write_buffer_size(), /*keeps_tables=*/false);
  fill(writer);
  std::vector<PackRef> packs = writer.finish();
  writer.offer();
  log.commit([&] { return for_unlogged<AddPack>(packs, log); });
  writer.accepted();
  return packs;
}

}  // namespace tensorcas
