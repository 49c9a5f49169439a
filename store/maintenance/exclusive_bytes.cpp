#include "store/context/store_context.h"
#include "store/format/node_format.h"
#include "store/maintenance/maintenance.h"
#include "store/maintenance/sweeper.h"

namespace tensorcas {

std::map<std::string, std::uint64_t> count_exclusive_bytes(const StoreContext& store,
                                                           const Hooks& hooks) {
  Backend& backend = *store.backend;
  ThreadPool pool(backend, store.options.threads, hooks);
  Sweeper sweeper(backend, pool);
  sweeper.select();
  const GcPlan& plan = sweeper.plan();

  // An object is visited once when a name takes it, and once more when it turns out to be shared.
  using Owner = const ReplayedLog::Names::key_type*;
  constexpr Owner kShared = nullptr;
  std::unordered_map<Address, Owner> owners;
  PackReader reader(backend);
  for (const auto& [name, root] : sweeper.log().names()) {
    for (std::vector<std::pair<Address, Owner>> pending = {{root.record.address, &name}};
         !pending.empty();) {
      const auto [address, claimant] = pending.back();
      pending.pop_back();
      if (plan.copy_of(address) == nullptr) continue;  // It is written off.
      const auto [known, is_new] = owners.try_emplace(address, claimant);
      if (!is_new && (known->second == claimant || known->second == kShared)) continue;
      if (!is_new) known->second = kShared;

      const StoredCopy& copy = *plan.copy_of(address);
      if (const Address* base = copy.base()) pending.emplace_back(*base, known->second);
      if (copy.form != Form::kNode) continue;
      for (const Address& child : parse_node(plan.read(copy, reader).decoded).children) {
        pending.emplace_back(child, known->second);
      }
    }
  }

  std::map<std::string, std::uint64_t> bytes;
  for (const auto& [name, root] : sweeper.log().names()) {
    if (name.first == kSnapshots) bytes[name.second] = 0;
  }
  for (const auto& [address, owner] : owners) {
    if (owner == kShared || owner->first != kSnapshots) continue;
    bytes[owner->second] += size_in_pack(plan.copy_of(address)->slot());
  }
  return bytes;
}

}  // namespace tensorcas
