#pragma once

// Finds the snapshot that a name means, and loads its tensors into the caller's memory.

#include "store/context/store_context.h"
#include "tensorcas/store.h"

namespace tensorcas {

/// Opens the snapshot of this name or, for a checkpoint's folder, the one with its weights.
Snapshot open_checkpoint(const StoreContext& context, Reader reader, const std::string& name);

std::vector<LoadedTensor> load_tensors(Snapshot snapshot, const LoadOptions& options);

/// Returns the stored bytes that it has read.
std::uint64_t fill_tensors(Snapshot snapshot, std::span<const TensorToFill> tensors);
/// For tensors that have the saved strides.
Patch prepare_to_fill(Snapshot snapshot, std::span<const TensorToFill> tensors);

}  // namespace tensorcas
