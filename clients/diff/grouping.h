// Groups the keys of tensors into modules, as people think of a model's layers.
#pragma once

#include "tensorcas/diff.h"

namespace tensorcas {

/// "model/layers.3.attn" for "model/layers.3.attn.weight", cut to `depth` parts unless that is 0.
/// An optimizer's state is grouped by its kind instead, as in "optimizer/state/*/exp_avg".
std::string module_of(const KeyPath& key, std::size_t depth);

/// In the order in which each module first appears.
std::vector<ChangedModule> group_by_module(std::span<const ChangedTensor> changes,
                                           std::size_t depth);

}  // namespace tensorcas
