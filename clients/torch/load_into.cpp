// Overwrites the tensors of a module, from a snapshot or from a state dict, by a LoadPlan.

#include "clients/structure/load_plan.h"
#include "clients/structure/structure.h"
#include "clients/torch/keys.h"
#include "clients/torch/memory.h"

namespace tensorcas::libtorch {
namespace {

using structure::Batch;
using structure::Source;

/// The saved side of a load, with one element for each item of the state dict.
struct SavedItems {
  std::vector<Key> keys{};
  std::vector<std::optional<Source>> sources{};  ///< Nothing for what is no dense tensor.
};

structure::Target target_of(const at::Tensor& tensor) {
  if (obstacle(tensor) != nullptr) return {};
  return {layout_of(tensor), mutable_buffer_of(tensor.storage()), is_reachable(tensor.device())};
}

/// A plan for one module. Making it checks everything, and writes nothing.
struct ModulePlan {
  /// `saved_at` is where the state dict lies in a snapshot's structure, or else null.
  ModulePlan(const torch::nn::Module& module, const SavedItems& saved, const std::string& origin,
             bool strict, pickle::Ref saved_at) {
    structure::LoadPlan plan(origin, {.strict = strict});
    const Value state = state_dict(module);
    std::vector<Key> wanted;
    for (const auto& [key, item] : state.dict()) wanted.push_back(key);
    const auto matches = plan.match({}, wanted, saved.keys);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const at::Tensor& tensor = state.dict()[i].second.tensor();
      const std::optional<std::size_t> position = matches[i];
      if (!position) {
        plan.add_missing({wanted[i]}, target_of(tensor));
        continue;
      }
      const std::size_t number = plan.add_target({wanted[i]}, target_of(tensor));
      targets.push_back(tensor);
      positions.push_back(*position);
      if (const char* problem = obstacle(tensor)) {
        plan.add_problem({wanted[i]}, problem);
      } else if (const std::optional<Source>& source = saved.sources[*position]) {
        plan.set_source(number, *source);
      } else {
        plan.add_problem({wanted[i]}, "was not saved as a dense tensor");
      }
    }
    if (targets.empty()) {
      plan.check(saved_at != nullptr ? structure::advice_for_other_keys(wanted, saved_at)
                                     : "compare its keys with those of state_dict(module)");
    }
    batches = plan.batches();
    keys = {plan.missing_keys(), plan.unexpected_keys()};
  }

  std::vector<at::Tensor> targets;
  std::vector<std::size_t> positions;  ///< Of each target's saved item.
  std::vector<Batch> batches;
  LoadIntoResult keys;
};

SavedItems items_at(pickle::Ref state, Snapshot& snapshot) {
  SavedItems saved;
  std::vector<std::size_t> entries;
  for (const structure::Child& child : structure::parts_of(state)) {
    saved.keys.push_back(child.key);
    const auto reference = structure::reference_in(child.value);
    const bool is_tensor = reference && reference->is_tensor();
    saved.sources.push_back(is_tensor ? std::optional(Source{}) : std::nullopt);
    if (is_tensor) entries.push_back(reference->entry);
  }
  const std::vector<StoredTensor> stored = snapshot.tensors(entries);
  auto next = stored.begin();
  for (std::optional<Source>& source : saved.sources) {
    if (source) source = {next->layout, next++->storage};
  }
  return saved;
}

}  // namespace

LoadIntoResult load_into(const Store& store, const std::string& name, torch::nn::Module& module,
                         const LoadIntoOptions& options) {
  Snapshot snapshot = store.open(name, with_torch_hooks(options.hooks));
  structure::Structure whole(snapshot);
  const pickle::Ref state = whole.at(options.key);
  if (structure::dict_in(state) == nullptr) {
    throw InvalidArgumentError(name_of(options.key) + " of " + quote(name) +
                               " is not a dict; set `key` to where the state dict is");
  }
  const ModulePlan plan(module, items_at(state, snapshot), quote(name), options.strict, state);

  for (const at::Tensor& target : plan.targets) bump_version(target);
  await_copies(plan.targets);
  for (const Batch& batch : plan.batches) {
    const Allocation scratch(batch.scratch_bytes, c10::kCPU);
    batch.read(snapshot.reader(), static_cast<std::byte*>(scratch.buffer().data));
    for (const auto& [number, layout] : batch.copies)
      overwrite(plan.targets[number], scratch.view(layout.value()));
  }
  return plan.keys;
}

LoadIntoResult load_state_dict(torch::nn::Module& module, const Value& state, bool strict) {
  SavedItems saved;
  for (const auto& [key, item] : state.dict()) {
    const bool is_dense = item.kind() == Value::Kind::kTensor && obstacle(item.tensor()) == nullptr;
    saved.keys.push_back(key);
    saved.sources.push_back(is_dense ? std::optional(Source{layout_of(item.tensor())})
                                     : std::nullopt);
  }
  const ModulePlan plan(module, saved, "the state dict", strict, nullptr);
  for (const Batch& batch : plan.batches) {
    for (const auto& [number, layout] : batch.copies)
      overwrite(plan.targets[number], state.dict()[plan.positions[number]].second.tensor());
  }
  return plan.keys;
}

}  // namespace tensorcas::libtorch
