// cp, mv, meta, best, pin and unpin, none of which reads or writes a tensor.
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

void print_names(const Verb& verb, const char* action, const std::vector<std::string>& names) {
  if (verb.wants_json()) return print_json({{"names", names}});
  for (const std::string& name : names) fmt::print("{} {}\n", action, escape(name));
  if (names.empty()) fmt::print("nothing was {}\n", action);
}

void add_cp(Verb& program) {
  Verb& verb =
      program.add_store_verb("cp", "Copy a snapshot, a part of one or a run within the store",
                             "checkpoints run1/step-100 release --key model");
  const auto& source = verb.argument("source", "A snapshot, a checkpoint's folder or a run");
  const auto& target = verb.argument("target", "The new name");
  const auto& keys = verb.option<std::vector<std::string>>(
      "--key", "Copy only this part, such as model or 'model/layers.3.*'; it may be repeated");
  verb.parser().get_option("--key")->allow_extra_args(false);
  const bool& overwrite = verb.flag("--overwrite", "Replace what has the new name");
  verb.action([&] {
    const Store store = verb.open_store();
    std::vector<KeyPath> paths;
    for (const std::string& key : keys) paths.push_back({key});
    print_names(verb, "made",
                keys.empty() ? store.copy(source, target, {overwrite})
                             : copy_parts(store, source, target, paths, {overwrite}));
  });
}

void add_mv(Verb& program) {
  Verb& verb =
      program.add_store_verb("mv", "Rename a snapshot or a run", "checkpoints run1/ baseline/");
  const auto& source = verb.argument("source", "A snapshot, a checkpoint's folder or a run");
  const auto& target = verb.argument("target", "The new name");
  const bool& overwrite = verb.flag("--overwrite", "Replace what has the new name");
  verb.action(
      [&] { print_names(verb, "now", verb.open_store().rename(source, target, {overwrite})); });
}

/// A value that is JSON stays as it was typed, and any other is a text.
std::string meta_from(const std::vector<std::string>& assignments) {
  std::string meta;
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string::npos || equals == 0)
      throw InvalidArgumentError(quote(assignment) + " is not KEY=VALUE; write it as in bleu=31.2");
    std::string value = assignment.substr(equals + 1);
    if (!Json::accept(value)) {
      // The shell's ".5" and "nan" are numbers too, and JSON has null for the second.
      char* end = nullptr;
      const double number = std::strtod(value.c_str(), &end);
      const bool is_number = !value.empty() && *end == '\0' &&
                             value.find_first_of("xX") == std::string::npos &&
                             !(value.size() > 1 && value[0] == '0' && value[1] != '.');
      value = format_json(is_number ? Json(number) : Json(value));
    }
    meta += (meta.empty() ? "" : ",") + format_json(assignment.substr(0, equals)) + ':' + value;
  }
  return '{' + meta + '}';
}

void add_meta(Verb& program) {
  Verb& verb = program.add_store_verb("meta", "Set values in the meta of a checkpoint",
                                      "checkpoints run1/step-100 bleu=31.2 note=baseline");
  const auto& name = verb.argument("name", "A snapshot, or a checkpoint's folder");
  const auto& assignments = verb.argument<std::vector<std::string>>(
      "values", "Each is KEY=VALUE, with a number, JSON or text");
  verb.action([&] {
    verb.open_store().update_meta(name, meta_from(assignments));
    print_names(verb, "updated", {name});
  });
}

void add_best(Verb& program) {
  Verb& verb = program.add_store_verb(
      "best", "Print the checkpoint with the best value in its meta", "checkpoints run1/ loss");
  const auto& prefix = verb.argument("prefix", "A run, such as run1; '' for every run");
  const auto& key = verb.argument("key", "A key of the meta, such as loss");
  const bool& highest = verb.flag("--highest", "The highest value is best, whatever the key");
  const bool& lowest = verb.flag("--lowest", "The lowest value is best, whatever the key");
  verb.parser().get_option("--highest")->excludes("--lowest");
  verb.action([&] {
    const std::optional<std::string> best = verb.open_store().best(
        prefix, key, highest || lowest ? std::optional(highest) : std::nullopt);
    if (!best) {
      throw NotFoundError(
          fmt::format("no checkpoint of {} has a number for {}; ls shows their meta", quote(prefix),
                      quote(key)));
    }
    verb.wants_json() ? print_json({{"name", *best}}) : fmt::print("{}\n", escape(*best));
  });
}

void add_pin(Verb& program) {
  Verb& verb = program.add_store_verb(
      "pin", "Keep a snapshot from being pruned, removed or replaced", "checkpoints run1/step-100");
  const auto& name = verb.argument("name", "A snapshot, a checkpoint's folder or a run");
  verb.action([&] { print_names(verb, "pinned", verb.open_store().pin(name)); });
}

void add_unpin(Verb& program) {
  Verb& verb = program.add_store_verb("unpin", "Take a pin away", "checkpoints run1/step-100");
  const auto& name = verb.argument("name", "A snapshot, a checkpoint's folder or a run");
  verb.action([&] { print_names(verb, "unpinned", verb.open_store().unpin(name)); });
}

}  // namespace

void add_organising_verbs(Verb& program) {
  for (const auto add : {add_cp, add_mv, add_meta, add_best, add_pin, add_unpin}) add(program);
}

}  // namespace tensorcas::cli
