// Compares two snapshots: which tensors were added, removed or changed, and by how much, and which
// other values differ. It changes nothing, and executes nothing that a snapshot holds.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tensorcas/store.h"

namespace tensorcas {

/// How far some numbers have moved, among those that are not NaN on either side.
struct Movement {
  double distance = 0;  ///< The Euclidean norm of the difference.
  double norm = 0;      ///< That of the finite numbers before.

  /// Infinite if they have moved away from all zeros.
  double relative() const { return distance == 0 ? 0 : distance / norm; }
};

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
  /// Nothing in that case too, or if a chunk that the two share was damaged or not to be read.
  std::optional<Movement> movement{};
};

/// The changed tensors whose keys differ only in their last part, taken together.
struct ChangedModule {
  std::string key{};
  std::uint64_t tensors = 0;
  std::uint64_t new_nans = 0;
  std::optional<Movement> movement{};  ///< Of those that have one.
};

/// None, a boolean, a number or a text. Any other value is described by a short text.
using PlainValue = std::variant<std::monostate, bool, std::int64_t, double, std::string>;

/// A value that is no tensor, such as a learning rate. One side may lack it.
struct ChangedValue {
  KeyPath key{};
  std::optional<PlainValue> before{};
  std::optional<PlainValue> after{};
};

/// Tensors and modules are ranked: first those with new NaNs, and then by their relative change.
struct Diff {
  std::vector<KeyPath> added{};
  std::vector<KeyPath> removed{};
  std::vector<ChangedTensor> changed{};
  std::uint64_t unchanged = 0;
  std::vector<ChangedModule> modules{};
  std::vector<ChangedValue> values{};
};

struct DiffOptions {
  /// Read no chunk that the two have in common. A tensor that has some then has no `movement`.
  bool is_quick = false;
  /// A module is at most this many parts of a key, between its '/' and '.'. 0 means no limit.
  std::size_t depth = 0;
};

/// Pairs tensors by key, and reads none that the two have in common. Throws FormatError for an
/// import whose tensors cannot be read, such as a TorchScript archive.
Diff diff(const Store& store, const std::string& before, const std::string& after,
          const Hooks& hooks = {}, const DiffOptions& options = {});

}  // namespace tensorcas
