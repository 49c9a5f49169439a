#include "clients/torch/memory.h"
#include "clients/torch/outline.h"

namespace tensorcas::libtorch {

Value load(const Store& store, const std::string& name, const LoadOptions& options) {
  Snapshot snapshot = store.open(name, with_torch_hooks(options.hooks));
  const Outline outline(snapshot, options.key);

  // A rehearsal finds the tensors, and any object that cannot be loaded, before a byte is read.
  std::vector<std::size_t> entries;
  std::map<std::size_t, bool> needs_grad;
  outline.build([&](TensorId id) {
    if (needs_grad.try_emplace(id.entry, id.requires_grad).second) entries.push_back(id.entry);
    return Value();
  });

  const std::vector<Region> regions = snapshot.plan(entries);
  std::vector<Allocation> allocations;
  std::vector<StorageRead> reads;
  for (const Region& region : regions) {
    const std::string& saved_on = snapshot.entries()[region.members.front().entry].device;
    allocations.emplace_back(region.size, choose_device(saved_on, options.device));
    if (region.size == 0) continue;
    reads.push_back(
        {region.storage, region.offset, allocations.back().buffer(), /*untouched=*/true});
  }
  snapshot.reader().read(reads);

  std::map<std::size_t, Value> tensors;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    allocations[i].deliver();
    for (const auto& [entry, layout] : regions[i].members) {
      tensors[entry] = allocations[i].view(layout, needs_grad[entry]);
    }
  }
  return outline.build([&](TensorId id) { return tensors[id.entry]; });
}

}  // namespace tensorcas::libtorch
