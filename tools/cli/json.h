#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tensorcas/tensor.h"

namespace tensorcas::cli {

using Json = nlohmann::ordered_json;

/// In ASCII, so that no control character reaches a terminal.
inline std::string dump(const Json& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

inline void print(const Json& value) { fmt::print("{}\n", dump(value, 2)); }

inline Json key_to_json(const KeyPath& key) {
  Json parts = Json::array();
  for (const auto& part : key) std::visit([&](const auto& each) { parts.push_back(each); }, part);
  return parts;
}

inline Json keys_to_json(const std::vector<KeyPath>& keys) {
  Json all = Json::array();
  for (const KeyPath& key : keys) all.push_back(key_to_json(key));
  return all;
}

}  // namespace tensorcas::cli
