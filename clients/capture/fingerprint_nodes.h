#pragma once

// These structs are a fingerprint as it is stored, which docs/format.md describes. The keys are a
// node of their own, so the steps of a run share them and each adds only its digests.

#include "tensorcas/fingerprint.h"
#include "tensorcas/short_digest.h"

namespace tensorcas::capture {

struct FingerprintKeys {
  struct Key {
    std::string text;
    Role role;
  };

  std::string environment{};
  std::vector<Key> keys{};  ///< No two have the same text.

  Node to_node() const;
  /// Throws CorruptError for any other node.
  static FingerprintKeys from_node(const Node& node);
};

struct Fingerprint {
  Address keys{};
  /// A hash of the batch's shapes, on which it depends how many random numbers a step draws.
  std::uint64_t data_shapes = 0;
  std::vector<ShortDigest> digests{};  ///< One for each key.

  Node to_node() const;
  /// Throws CorruptError for any other node.
  static Fingerprint from_node(const Node& node);
};

}  // namespace tensorcas::capture
