// Plans a load in another floating dtype. Memory that tensors share is converted as one flat array,
// so strides, tied weights and overlapping views come back as they do without a conversion.
#pragma once

#include "tensorcas/snapshot.h"

namespace tensorcas::structure {

/// Whether PyTorch can convert the dtype to the other floating ones, element by element.
bool is_floating(const DType& dtype);

struct Conversion {
  StoredTensor source{};  ///< All the elements of the region, in one dimension.
  Region region{};        ///< Its size and its members' layouts are those after the conversion.
};

/// For those of the entries that have another floating dtype.
std::vector<Conversion> plan_conversions(Snapshot& snapshot, std::span<const std::size_t> entries,
                                         const DType& to);

}  // namespace tensorcas::structure
