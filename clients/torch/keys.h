// Spells keys for messages. name_of() quotes and escapes its result, so that it is safe to print.
#pragma once

#include "tensorcas/display.h"
#include "tensorcas/torch_value.h"

namespace tensorcas::libtorch {

inline std::string text_of(const Key& key) { return to_string(KeyPath{key}); }

inline std::string name_of(const KeyPath& path) {
  return path.empty() ? "the value" : quote(to_string(path));
}

}  // namespace tensorcas::libtorch
