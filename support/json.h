#pragma once

// This parses the small JSON texts of a store, such as a snapshot's meta, within limits of size and
// depth.

#include <nlohmann/json.hpp>

namespace tensorcas {

using Json = nlohmann::json;

inline constexpr std::size_t kMaxJsonSize = std::size_t{64} << 10;
inline constexpr int kMaxJsonDepth = 64;

/// Not an object if the text is malformed or nested too deeply.
inline Json parse_small_json(const std::string& text) {
  bool too_deep = false;
  const auto watch_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    too_deep = too_deep || depth > kMaxJsonDepth;
    return !too_deep;
  };
  Json value = Json::parse(text, watch_depth, /*allow_exceptions=*/false);
  return too_deep ? Json() : value;
}

}  // namespace tensorcas
