#pragma once

// These are the loads of the C++ interface, which allocate or fill plain buffers. Store::load and
// Store::load_into describe what they promise.

#include "tensorcas/store.h"

namespace tensorcas {

std::vector<LoadedTensor> load_tensors(Snapshot snapshot, const LoadOptions& options);
void fill_tensors(Snapshot snapshot, std::span<const TensorToFill> tensors);

}  // namespace tensorcas
