#include "clients/diff/grouping.h"

#include <cmath>
#include <map>

namespace tensorcas {
namespace {

/// An optimizer's parameters go by their numbers, or with DCP by their names.
bool is_optimizer_state(const KeyPath& key) {
  if (key.size() < 3 || to_string({key[key.size() - 3]}) != "state") return false;
  const std::string parameter = to_string({key[key.size() - 2]});
  const std::string kind = to_string({key.back()});
  return kind.find('.') == std::string::npos &&
         (parameter.find_first_not_of("0123456789") == std::string::npos || kind == "step" ||
          kind.starts_with("exp_avg") || kind == "momentum_buffer");
}

}  // namespace

std::string module_of(const KeyPath& key, std::size_t depth) {
  std::string module = to_string(key);
  if (is_optimizer_state(key)) {
    KeyPath any = key;
    any[key.size() - 2] = "*";
    module = to_string(any);
  } else if (const std::size_t last = module.find_last_of("/."); last != std::string::npos) {
    module.resize(last);
  }
  for (std::size_t at = 0, parts = 0; depth > 0 && at < module.size(); ++at) {
    if ((module[at] == '/' || module[at] == '.') && ++parts == depth) module.resize(at);
  }
  return module;
}

std::vector<ChangedModule> group_by_module(std::span<const ChangedTensor> changes,
                                           std::size_t depth) {
  std::vector<ChangedModule> modules;
  std::map<std::string, std::size_t> positions;
  for (const ChangedTensor& change : changes) {
    const auto [position, is_new] =
        positions.try_emplace(module_of(change.key, depth), modules.size());
    ChangedModule& module =
        is_new ? modules.emplace_back(ChangedModule{position->first}) : modules[position->second];
    ++module.tensors;
    module.new_nans += change.new_nans;
    // A counter, such as a norm layer's, would drown the weights beside it.
    const std::string& dtype = change.before.dtype.name;
    const bool is_counter = change.before.shape.empty() && dtype.find("int") != std::string::npos;
    if (!change.movement || is_counter) continue;
    const Movement so_far = module.movement.value_or(Movement{});
    module.movement = {std::hypot(so_far.distance, change.movement->distance),
                       std::hypot(so_far.norm, change.movement->norm)};
  }
  return modules;
}

}  // namespace tensorcas
