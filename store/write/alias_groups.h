#pragma once

// These functions find out which tensors of a save share memory, so that it is stored only once.

#include <span>
#include <vector>

#include "store/device/chunk_map.h"
#include "support/layouts.h"
#include "tensorcas/store.h"

namespace tensorcas {

/// Tensors sorted into groups that share memory.
struct AliasGroups {
  /// The trimmed bytes of each group, in the order of their first tensors.
  std::vector<StorageSource> storages;
  /// For each tensor: its group, and its layout within that group's bytes.
  std::vector<std::uint32_t> group_of;
  std::vector<Layout> layouts;
  /// For the storages that hold other bytes than zeros between their tensors' elements.
  GapMasks masks;
};

/// Tensors share memory if they have one storage or their bytes overlap. Empty ones never do.
/// The hooks serve to look at the gaps in storages on a GPU.
AliasGroups find_alias_groups(std::span<const TensorToSave> tensors, const Hooks& hooks = {});

}  // namespace tensorcas
