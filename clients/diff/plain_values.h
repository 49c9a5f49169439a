// Compares the values around the tensors of two snapshots, as inert data.
#pragma once

#include "tensorcas/diff.h"

namespace tensorcas {

/// In the order of the newer snapshot, and then those that only the older has. Throws FormatError
/// for an import that cannot be loaded.
std::vector<ChangedValue> compare_values(Snapshot& older, Snapshot& newer);

}  // namespace tensorcas
