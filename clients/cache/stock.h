#pragma once

// "Stock" means PyTorch as it comes, without tensorcas. This table says what it calls each of the
// caches that both have, so that the two can exchange bundles and share a Redis server.

#include <string_view>

namespace tensorcas::cache {

struct StockCache {
  std::string_view ours;
  std::string_view bundle_type;  ///< Empty if no bundle holds it.
  /// What its keys on a server start with, if any does. A key of "autotune" brings its own id.
  std::string_view prefix;
  bool is_pickle;  ///< Otherwise JSON.
  bool has_variants;
};

inline constexpr StockCache kStockCaches[] = {
    {"fx-graph", "inductor", "pt2:fx-graph-v1::", true, true},
    {"aot-autograd", "aot_autograd", "pt2:autograd-experimental::", true, true},
    {"pgo", "pgo", "pt2:dynamo-pgo::", true, false},
    {"autotune", "", "pt2:", false, false},
    {"bundled-autotune", "", "pt2:bundled-autotune-v1::", false, false},
    {"local-autotune", "autotune", "", false, false},
};

/// Null if no row has this name in that column.
inline const StockCache* find_stock(std::string_view StockCache::*column, std::string_view name) {
  for (const StockCache& row : kStockCaches) {
    if (!name.empty() && row.*column == name) return &row;
  }
  return nullptr;
}

}  // namespace tensorcas::cache
