#pragma once

// Reasoning about where tensors lie in memory.

#include <span>
#include <string>
#include <vector>

#include "support/layouts.h"
#include "tensorcas/store.h"

namespace tensorcas {

/// Tensors sorted into groups that share memory.
struct AliasGroups {
  /// The trimmed bytes of each group, in the order of their first tensors. Those that belong to no
  /// element of a tensor are zero.
  std::vector<StorageSource> storages;
  /// For each tensor: its group, and its layout within that group's bytes.
  std::vector<std::uint32_t> group_of;
  std::vector<Layout> layouts;
  /// Owns the storages that had to be copied for the sake of those zeros.
  std::vector<std::shared_ptr<void>> copies;
  /// What was read from GPUs to check for the zeros, and to make the copies.
  std::uint64_t downloaded_bytes = 0;
};

/// Tensors share memory if they have one storage or their bytes overlap. Empty ones never do.
AliasGroups find_alias_groups(std::span<const TensorToSave> tensors, const Hooks& hooks = {});

}  // namespace tensorcas
