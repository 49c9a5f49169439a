// Compares the tensors of two snapshots: which were added, removed or changed, and by how much. It
// changes nothing, and executes nothing that a snapshot holds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorcas/store.h"

namespace tensorcas {

struct ChangedTensor {
  KeyPath key{};
  Layout before{};
  Layout after{};
  /// The rest is set only if the shapes are equal and the elements can be compared: bit by bit for
  /// one dtype, and as numbers for two.
  bool compared = false;
  std::uint64_t elements = 0;
  std::uint64_t changed_elements = 0;
  /// Among those that are not NaN on either side. Nothing if the dtype's numbers are not known.
  std::optional<double> largest_difference{};
  std::uint64_t new_nans = 0;
};

struct Diff {
  std::vector<KeyPath> added{};
  std::vector<KeyPath> removed{};
  std::vector<ChangedTensor> changed{};
  std::uint64_t unchanged = 0;
};

/// Compares the tensors of two snapshots by key. It reads no chunk that the two have in common.
/// Throws FormatError for an import whose tensors cannot be read, such as a TorchScript archive.
Diff diff(const Store& store, const std::string& before, const std::string& after,
          const Hooks& hooks = {});

}  // namespace tensorcas
