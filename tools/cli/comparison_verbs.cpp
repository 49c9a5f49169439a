// diff and report, which show how checkpoints differ.
#include <cmath>

#include "tensorcas/diff.h"
#include "tensorcas/report.h"
#include "tools/cli/deferred_stop.h"
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

/// JSON has no infinity.
double finite(double number) { return std::min(number, std::numeric_limits<double>::max()); }

Json change_to_json(const ChangedTensor& change) {
  const auto side = [](const Layout& layout) {
    return Json{{"dtype", layout.dtype.name}, {"shape", layout.shape}};
  };
  Json json = {{"key", change.key}, {"before", side(change.before)}, {"after", side(change.after)}};
  if (!change.compared) return json;
  json["elements"] = change.elements;
  json["changed_elements"] = change.changed_elements;
  json["new_nans"] = change.new_nans;
  if (change.largest_difference) json["largest_difference"] = finite(*change.largest_difference);
  if (change.movement) json["relative_change"] = finite(change.movement->relative());
  return json;
}

Json value_to_json(const PlainValue& value) {
  return std::visit(
      []<class T>(const T& each) {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return Json();
        } else {
          return Json(each);
        }
      },
      value);
}

Json diff_to_json(const Diff& diff) {
  Json json = {{"added", diff.added},      {"removed", diff.removed},
               {"changed", Json::array()}, {"unchanged", diff.unchanged},
               {"modules", Json::array()}, {"values", Json::array()}};
  for (const ChangedTensor& change : diff.changed)
    json["changed"].push_back(change_to_json(change));
  for (const auto& [key, tensors, new_nans, movement] : diff.modules) {
    json["modules"].push_back({{"key", key}, {"tensors", tensors}, {"new_nans", new_nans}});
    if (movement) json["modules"].back()["relative_change"] = finite(movement->relative());
  }
  for (const auto& [key, before, after] : diff.values) {
    json["values"].push_back({{"key", key}});
    if (before) json["values"].back()["before"] = value_to_json(*before);
    if (after) json["values"].back()["after"] = value_to_json(*after);
  }
  return json;
}

std::string format_movement(const std::optional<Movement>& movement) {
  return movement ? fmt::format("{:.3g}", movement->relative()) : "";
}

std::string format_count(std::uint64_t count) { return count > 0 ? std::to_string(count) : ""; }

std::string format_value(const std::optional<PlainValue>& value) {
  if (!value) return "(absent)";
  if (const auto* text = std::get_if<std::string>(&*value)) return quote(*text);
  if (const auto* number = std::get_if<double>(&*value)) return fmt::format("{}", *number);
  return format_json(value_to_json(*value));
}

std::vector<std::string> change_to_row(const ChangedTensor& change) {
  const std::string before = describe(change.before);
  const std::string after = describe(change.after);
  std::vector<std::string> row = {"changed", format_key(change.key),
                                  before == after ? after : before + " -> " + after};
  if (!change.compared) return row;
  const double share = static_cast<double>(change.changed_elements) /
                       static_cast<double>(std::max<std::uint64_t>(change.elements, 1));
  row.push_back(format_movement(change.movement));
  row.push_back(fmt::format("{:.3g}%", 100 * share));
  row.push_back(change.largest_difference ? fmt::format("{:.3g}", *change.largest_difference) : "");
  row.push_back(format_count(change.new_nans));
  return row;
}

void print_diff(const Diff& diff, bool by_module) {
  Rows rows = {{"", "KEY", "TENSOR", "RELATIVE", "ELEMENTS", "LARGEST DIFFERENCE", "NEW NANS"}};
  if (by_module) rows = {{"", "MODULE", "TENSORS", "RELATIVE", "NEW NANS"}};
  for (const KeyPath& key : diff.added) rows.push_back({"added", format_key(key)});
  for (const KeyPath& key : diff.removed) rows.push_back({"removed", format_key(key)});
  if (by_module) {
    for (const auto& [key, tensors, new_nans, movement] : diff.modules) {
      rows.push_back({"changed", escape(key), std::to_string(tensors), format_movement(movement),
                      format_count(new_nans)});
    }
  } else {
    for (const ChangedTensor& change : diff.changed) rows.push_back(change_to_row(change));
  }
  if (rows.size() > 1) print_table(rows, by_module ? "llrrr" : "lllrrrr");

  Rows values = {{"VALUE", "BEFORE", "AFTER"}};
  for (const auto& [key, before, after] : diff.values)
    values.push_back({format_key(key), format_value(before), format_value(after)});
  if (values.size() > 1) {
    if (rows.size() > 1) values.emplace(values.begin());
    values.emplace_back();
    print_table(values, "lll");
  }
  fmt::print("{} added, {} removed, {} changed, {} unchanged\n", diff.added.size(),
             diff.removed.size(), diff.changed.size(), diff.unchanged);
}

void add_diff(Verb& program) {
  Verb& verb = program.add_store_verb(
      "diff",
      {"Show what differs between two snapshots.",
       "Tensors with new NaNs come first, and then those that changed most. RELATIVE is the norm "
       "of a tensor's change divided by its norm before, and ELEMENTS is the share of its elements "
       "that changed. Other values that differ, such as a learning rate, follow the tensors.",
       {"tensorcas diff checkpoints run1/step-100 run1/step-200 --modules"}});
  const auto& before = verb.argument("BEFORE", "The earlier snapshot.");
  const auto& after = verb.argument("AFTER", "The later snapshot.");
  const bool& by_module =
      verb.flag("--modules", "Print a row for each module instead of each tensor.");
  const auto& depth =
      verb.count_option("--depth N",
                        "Print a row for each module, and take the first N parts of a key for its "
                        "module. With 3, model/layers.7 is one module.");
  const bool& is_quick = verb.flag("--quick",
                                   "Read only the data that differs. A tensor that changed only in "
                                   "part then shows no relative change.");
  verb.action([&] {
    const Diff result = diff(verb.open_store(), before, after, {}, {is_quick, depth});
    verb.wants_json() ? print_json(diff_to_json(result))
                      : print_diff(result, by_module || depth > 0);
  });
}

void add_report(Verb& program) {
  Verb& verb = program.add_store_verb(
      "report",
      {"Write a web page that shows how a run went.",
       "The page charts each number in the snapshots' meta, and shows how much each module changed "
       "from one checkpoint to the next. It is a single file without scripts. If a checkpoint "
       "cannot be read, the page says why, and the exit status is 1.",
       {"tensorcas report checkpoints run1/ report.html"}});
  const auto& prefix = verb.argument("PREFIX", "The run, such as run1. Pass '' for every run.");
  const auto& path = verb.argument("PAGE", "The HTML file to write.");
  const auto& depth =
      verb.count_option("--depth N", "Take the first N parts of a key for its module.");
  const bool& overwrite =
      verb.flag("--overwrite", "Replace the file even if it is not an earlier report.");
  verb.action([&] {
    const Store store = verb.open_store();
    const ReportResult result = [&] {
      const DeferredStop stop;
      ProgressLine line;
      return write_report(store, prefix, path,
                          {overwrite, depth, DeferredStop::checking(line.hooks())});
    }();
    verb.fail_if(!result.unreadable.empty());
    if (verb.wants_json()) {
      return print_json({{"checkpoints", result.checkpoints},
                         {"first_nan", result.first_nan ? Json(*result.first_nan) : Json()},
                         {"unreadable", result.unreadable}});
    }
    const std::size_t count = result.checkpoints.size();
    fmt::print("wrote {}, of {} checkpoint{}\n", escape(path), count, count == 1 ? "" : "s");
    if (result.first_nan) fmt::print("the first NaN is in {}\n", escape(*result.first_nan));
    for (const std::string& name : result.unreadable)
      fmt::print(stderr, "tensorcas: the tensors of {} could not be read; the page says why\n",
                 quote(name));
  });
}

}  // namespace

void add_comparison_verbs(Verb& program) {
  add_diff(program);
  add_report(program);
}

}  // namespace tensorcas::cli
