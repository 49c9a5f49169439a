#pragma once

// The JSON that a name carries.

#include <optional>
#include <string>

namespace tensorcas {

/// Whether `meta` is a JSON object within the limits on size and depth.
bool is_valid_meta(const std::string& meta);
/// Throws, saying why, unless is_valid_meta().
void check_meta(const std::string& meta);

/// `meta` with the top-level values of `changes`. Throws unless both and the result are valid.
std::string merged_meta(const std::string& meta, const std::string& changes);

/// A top-level value of a valid meta. Nothing if there is no such key; NaN if it is not a number.
std::optional<double> meta_number(const std::string& meta, const std::string& key);
/// Whether the key has a value that is neither a number nor null.
bool meta_is_no_score(const std::string& meta, const std::string& key);

}  // namespace tensorcas
