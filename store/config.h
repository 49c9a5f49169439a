#pragma once

#include <optional>
#include <string>

#include "tensorcas/backend.h"

namespace tensorcas {

inline constexpr int kFormatVersion = 1;

/// Checks that the backend holds a store that this version can read. Only if it holds nothing at
/// all, and `create` is set, does it write: it then makes it a store.
void open_or_create(Backend& backend, bool create);

/// Whether `meta` is a JSON object within the limits on size and depth.
bool is_valid_meta(const std::string& meta);
/// Throws, saying why, unless is_valid_meta().
void check_meta(const std::string& meta);

/// A top-level value of a valid meta. Nothing if there is no such key; NaN if it is not a number.
std::optional<double> meta_number(const std::string& meta, const std::string& key);

}  // namespace tensorcas
