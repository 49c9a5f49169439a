#include "store/format/meta.h"

#include <fmt/core.h>

#include <cmath>

#include "support/json.h"
#include "support/text.h"
#include "tensorcas/error.h"

namespace tensorcas {

bool is_valid_meta(const std::string& meta) {
  return meta.size() <= kMaxJsonSize && parse_small_json(meta).is_object();
}

std::optional<double> meta_number(const std::string& meta, const std::string& key) {
  const Json object = parse_small_json(meta);
  const auto value = object.find(key);
  if (value == object.end()) return std::nullopt;
  return value->is_number() ? value->get<double>() : std::nan("");
}

bool meta_is_no_score(const std::string& meta, const std::string& key) {
  const Json object = parse_small_json(meta);
  const auto value = object.find(key);
  return value != object.end() && !value->is_number() && !value->is_null();
}

void check_meta(const std::string& meta) {
  if (meta.size() > kMaxJsonSize) {
    throw LimitError(fmt::format(
        "meta takes {} bytes, and the limit is {}; put large values in the saved object instead",
        meta.size(), kMaxJsonSize));
  }
  if (!is_valid_meta(meta)) {
    throw InvalidArgumentError(fmt::format(
        "meta must be a JSON object nested at most {} deep, not {}", kMaxJsonDepth, quote(meta)));
  }
}

}  // namespace tensorcas
