#include "store/format/meta.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "support/json.h"
#include "support/text.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

struct MetaItem {
  std::string key;
  std::string text;  ///< The key and the value, as they were written.
};

/// Cuts a valid meta at its top-level commas. Parsing the values and printing them again would
/// round an integer of more than 64 bits, such as a generator's seed.
std::vector<MetaItem> items_of_meta(const std::string& meta) {
  std::vector<MetaItem> items;
  std::size_t begin = meta.find('{') + 1;
  bool is_in_string = false;
  for (std::size_t i = begin, depth = 1; depth > 0; ++i) {
    const char letter = meta[i];
    if (letter == '\\') ++i;
    if (letter == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (letter == '[' || letter == '{') ++depth;
    if (letter == ']' || letter == '}') --depth;
    if (depth > 1 || (depth == 1 && letter != ',')) continue;
    std::string text = meta.substr(begin, i - begin);
    begin = i + 1;
    const Json item = Json::parse('{' + text + '}');
    if (!item.empty()) items.push_back({item.begin().key(), std::move(text)});
  }
  return items;
}

}  // namespace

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

std::string merged_meta(const std::string& meta, const std::string& changes) {
  check_meta(meta);
  check_meta(changes);
  std::vector<MetaItem> items = items_of_meta(meta);
  for (const MetaItem& change : items_of_meta(changes)) {
    if (std::ranges::count(items, change.key, &MetaItem::key) == 0) items.push_back(change);
    std::ranges::replace(items, change.key, change, &MetaItem::key);
  }
  std::string merged;
  for (const MetaItem& item : items) merged += (merged.empty() ? "" : ",") + item.text;
  merged = '{' + merged + '}';
  check_meta(merged);
  return merged;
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
