#include "tensorcas/diff.h"

#include "tensorcas/display.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"

namespace tensorcas::cli {
namespace {

Json change_to_json(const ChangedTensor& change) {
  const auto side = [](const Layout& layout) {
    return Json{{"dtype", layout.dtype.name}, {"shape", layout.shape}};
  };
  Json json = {{"key", key_to_json(change.key)},
               {"before", side(change.before)},
               {"after", side(change.after)}};
  if (!change.compared) return json;
  json["elements"] = change.elements;
  json["changed_elements"] = change.changed_elements;
  json["new_nans"] = change.new_nans;
  if (change.largest_difference) {  // JSON has no infinity.
    json["largest_difference"] =
        std::min(*change.largest_difference, std::numeric_limits<double>::max());
  }
  return json;
}

std::vector<std::string> change_to_row(const ChangedTensor& change) {
  const std::string before = describe(change.before);
  const std::string after = describe(change.after);
  std::vector<std::string> row = {"changed", format_key(change.key),
                                  before == after ? after : before + " -> " + after};
  if (!change.compared) return row;
  const double share = static_cast<double>(change.changed_elements) /
                       static_cast<double>(std::max<std::uint64_t>(change.elements, 1));
  row.push_back(fmt::format("{:.3g}%", 100 * share));
  row.push_back(change.largest_difference ? fmt::format("{:.3g}", *change.largest_difference) : "");
  row.push_back(change.new_nans > 0 ? std::to_string(change.new_nans) : "");
  return row;
}

}  // namespace

void diff(const Store& store, const std::string& before, const std::string& after, Style style) {
  const auto [added, removed, changed, unchanged] = tensorcas::diff(store, before, after);
  if (style == Style::kJson) {
    Json changes = Json::array();
    for (const ChangedTensor& change : changed) changes.push_back(change_to_json(change));
    return print({{"added", keys_to_json(added)},
                  {"removed", keys_to_json(removed)},
                  {"changed", changes},
                  {"unchanged", unchanged}});
  }
  Rows rows = {{"", "KEY", "TENSOR", "ELEMENTS", "LARGEST DIFFERENCE", "NEW NANS"}};
  for (const KeyPath& key : added) rows.push_back({"added", format_key(key)});
  for (const KeyPath& key : removed) rows.push_back({"removed", format_key(key)});
  for (const ChangedTensor& change : changed) rows.push_back(change_to_row(change));
  if (rows.size() > 1) print_table(rows, "lllrrr");
  fmt::print("{} added, {} removed, {} changed, {} unchanged\n", added.size(), removed.size(),
             changed.size(), unchanged);
}

}  // namespace tensorcas::cli
