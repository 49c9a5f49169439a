#include "store/format/node_format.h"
#include "store/gc/sweeper.h"
#include "store/repository.h"

namespace tensorcas {

std::map<std::string, std::uint64_t> Store::exclusive_bytes(const Hooks& hooks) const {
  Backend& backend = *repository_->backend;
  Crew crew(backend, repository_->options.threads, hooks);
  Sweeper sweeper(backend, crew);
  sweeper.select();
  const Selection& selection = sweeper.selection();

  // An object is visited once when a name takes it, and once more when it turns out to be shared.
  using Owner = const Ledger::Names::key_type*;
  constexpr Owner kShared = nullptr;
  std::unordered_map<Address, Owner> owners;
  PackReader reader(backend);
  for (const auto& [name, root] : sweeper.ledger().names()) {
    for (std::vector<std::pair<Address, Owner>> pending = {{root.record.address, &name}};
         !pending.empty();) {
      const auto [address, claimant] = pending.back();
      pending.pop_back();
      if (!selection.keepers().contains(address)) continue;  // It is written off.
      const auto [known, is_new] = owners.try_emplace(address, claimant);
      if (!is_new && (known->second == claimant || known->second == kShared)) continue;
      if (!is_new) known->second = kShared;

      const Ledger::Object& copy = *selection.keepers().at(address).copy;
      if (const Address* base = copy.slot.base()) pending.emplace_back(*base, known->second);
      if (copy.slot.form != Form::kNode) continue;
      for (const Address& child : parse_node(selection.read(copy, reader).second).children) {
        pending.emplace_back(child, known->second);
      }
    }
  }

  std::map<std::string, std::uint64_t> bytes;
  for (const auto& [name, root] : sweeper.ledger().names()) {
    if (name.first == kSnapshots) bytes[name.second] = 0;
  }
  for (const auto& [address, owner] : owners) {
    if (owner == kShared || owner->first != kSnapshots) continue;
    bytes[owner->second] += footprint(selection.keepers().at(address).copy->slot);
  }
  return bytes;
}

}  // namespace tensorcas
