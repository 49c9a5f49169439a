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
  Verb& verb = program.add_store_verb(
      "cp", {"Copy a snapshot, a part of one or a run within the store.",
             "The copy shares its data with the original, so it takes only a few kilobytes. To "
             "copy to another store, use push.",
             {"tensorcas cp checkpoints run1/step-100 release --key model"}});
  const auto& source = verb.argument("SOURCE", "A snapshot, a folder of snapshots or a run.");
  const auto& target = verb.argument("TARGET", "The name of the copy.");
  const auto& keys = verb.option<std::vector<std::string>>(
      "--key KEY",
      "Copy only this part of a snapshot, such as model or 'model/layers.3.*'. Repeat the option "
      "for several parts.");
  verb.parser().get_option("--key")->allow_extra_args(false);
  const bool& overwrite = verb.flag("--overwrite", "Replace TARGET if it exists.");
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
      program.add_store_verb("mv", {"Rename a snapshot or a run.",
                                    "No data is moved, and a pin goes along with its snapshot.",
                                    {"tensorcas mv checkpoints run1/ baseline/"}});
  const auto& source = verb.argument("SOURCE", "A snapshot, a folder of snapshots or a run.");
  const auto& target = verb.argument("TARGET", "The new name.");
  const bool& overwrite = verb.flag("--overwrite", "Replace TARGET if it exists.");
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
  Verb& verb = program.add_store_verb(
      "meta",
      {"Add values, such as a score, to a checkpoint's meta.",
       "The meta is a small set of values that is kept with a snapshot. ls shows it, and best and "
       "prune can rank checkpoints by it. The keys that you do not name stay as they are.",
       {"tensorcas meta checkpoints run1/step-100 bleu=31.2 note=baseline"}});
  const auto& name = verb.argument("NAME", "A snapshot, or the folder of one checkpoint.");
  const auto& assignments = verb.argument<std::vector<std::string>>(
      "VALUE",
      "Write each as KEY=VALUE. A value that is neither a number nor JSON is taken as text.");
  verb.action([&] {
    verb.open_store().update_meta(name, meta_from(assignments));
    print_names(verb, "updated", {name});
  });
}

void add_best(Verb& program) {
  Verb& verb =
      program.add_store_verb("best", {"Print the name of the checkpoint with the best score.",
                                      "It passes over checkpoints that have no number for KEY in "
                                      "their meta. If none has one, the exit status is 1.",
                                      {"tensorcas best checkpoints run1/ loss",
                                       "tensorcas best checkpoints run1/ bleu --highest"}});
  const auto& prefix = verb.argument("PREFIX", "The run, such as run1. Pass '' for every run.");
  const auto& key = verb.argument("KEY", "The key of the meta that holds the score, such as loss.");
  const auto& is_highest = verb.direction_flags();
  verb.action([&] {
    const std::optional<std::string> best = verb.open_store().best(prefix, key, is_highest);
    if (!best) {
      throw NotFoundError(
          fmt::format("no checkpoint of {} has a number for {}; ls shows their meta", quote(prefix),
                      quote(key)));
    }
    verb.wants_json() ? print_json({{"name", *best}}) : fmt::print("{}\n", escape(*best));
  });
}

void add_pin(Verb& program) {
  Verb& verb =
      program.add_store_verb("pin", {"Protect a snapshot from being pruned, removed or replaced.",
                                     "A pin on a folder or a run covers the snapshots that it has "
                                     "now. Pins belong to one store, so push does not copy them.",
                                     {"tensorcas pin checkpoints run1/step-100"}});
  const auto& name = verb.argument("NAME", "A snapshot, a folder of snapshots or a run.");
  verb.action([&] { print_names(verb, "pinned", verb.open_store().pin(name)); });
}

void add_unpin(Verb& program) {
  Verb& verb = program.add_store_verb("unpin", {"End the protection that pin has given.",
                                                "ls shows which snapshots are pinned.",
                                                {"tensorcas unpin checkpoints run1/step-100"}});
  const auto& name = verb.argument("NAME", "A snapshot, a folder of snapshots or a run.");
  verb.action([&] { print_names(verb, "unpinned", verb.open_store().unpin(name)); });
}

}  // namespace

void add_organising_verbs(Verb& program) {
  for (const auto add : {add_cp, add_mv, add_meta, add_best, add_pin, add_unpin}) add(program);
}

}  // namespace tensorcas::cli
