// Translates the keys of a saved state dict into those of the model that is to load it. The caller
// may give rules. The prefixes that torch.compile and DistributedDataParallel add need none.
#pragma once

#include <map>

#include "clients/structure/children.h"

namespace tensorcas::structure {

/// Each maps a key, or its first parts, to what takes their place, or to nothing to leave it out.
/// The longest that applies counts. A final '.' makes no difference, and "" applies to every key.
using KeyRules = std::map<std::string, std::optional<std::string>>;

/// For a model whose own keys are not known. It drops each "_orig_mod", and a first "module" that
/// all keys have, unless that would make two keys equal.
std::vector<std::string> unwrapped_keys(const std::vector<std::string>& keys);

/// For each saved key, the one to load it under, or nothing if a rule leaves it out. A key that is
/// not wanted as it is becomes the one wanted key that differs from it only in such parts. Throws
/// InvalidArgumentError if the rules make two keys equal.
std::vector<std::optional<Key>> translate_keys(std::span<const Key> saved,
                                               std::span<const Key> wanted, const KeyRules& rules);

/// For the modules whose tensors have got new keys, the old prefix of each new one, without its
/// '.'.
std::map<std::string, std::string> moved_modules(std::span<const Key> saved,
                                                 std::span<const std::optional<Key>> translated);

}  // namespace tensorcas::structure
