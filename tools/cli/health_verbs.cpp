// check and repair.
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

Json check_to_json(const CheckResult& result) {
  Json damage = Json::array();
  for (const auto& [file, problem, was_known] : result.damage) {
    damage.push_back({{"file", file}, {"problem", problem}, {"was_known", was_known}});
  }
  Json hurt = Json::array();
  for (const Hurt& each : result.hurt) {
    hurt.push_back({{"name", each.name.text},
                    {"space", each.name.space},
                    {"is_lost", each.is_lost},
                    {"tensors", each.tensors},
                    {"structure", each.structure},
                    {"files", each.files}});
  }
  return {{"ok", result.ok},         {"damage", damage},      {"hurt", hurt},
          {"advice", result.advice}, {"names", result.names}, {"read_bytes", result.read_bytes}};
}

void print_hurt(const Hurt& hurt) {
  constexpr std::size_t kMostShown = 20;
  fmt::print("hurt {}{}\n", escape(hurt.name.text),
             hurt.name.space == kSnapshots ? "" : " in " + escape(hurt.name.space));
  if (hurt.is_lost) fmt::print("  all of it: its list of tensors is lost\n");
  if (hurt.structure) fmt::print("  what surrounds its tensors\n");
  if (hurt.files) fmt::print("  its imported files\n");
  for (std::size_t i = 0; i < std::min(hurt.tensors.size(), kMostShown); ++i) {
    fmt::print("  tensor {}\n", format_key(hurt.tensors[i]));
  }
  if (hurt.tensors.size() > kMostShown) {
    fmt::print("  and {} more, which --json lists\n", hurt.tensors.size() - kMostShown);
  }
}

void print_check(const CheckResult& result, bool deep) {
  for (const auto& [file, problem, was_known] : result.damage) {
    fmt::print("{} {}: {}\n", was_known ? "known damage in" : "damage in", file, problem);
  }
  for (const Hurt& hurt : result.hurt) print_hurt(hurt);
  fmt::print("{}: {} of {} names hurt; read {}{}\n", result.ok ? "ok" : "DAMAGED",
             result.hurt.size(), result.names, format_size(result.read_bytes),
             deep ? "" : " (--deep reads the tensors too)");
  if (!result.advice.empty()) fmt::print("{}\n", result.advice);
}

void add_check(Verb& program) {
  Verb& verb = program.add_store_verb(
      "check",
      {"Look for damage, and say which snapshots it hurts.",
       "It names the damaged files, the snapshots and tensors that depend on them, and the command "
       "to run next. Without --deep it reads only the store's metadata and the files in which "
       "damage is known. The exit status is 1 if a snapshot is hurt or some damage is new.",
       {"tensorcas check checkpoints --deep"}});
  const bool& deep =
      verb.flag("--deep", "Read every byte of the store, and check it against its hash.");
  verb.action([&] {
    const CheckResult result = verb.open_store().check({deep, ProgressLine().hooks()});
    verb.fail_if(!result.ok);
    verb.wants_json() ? print_json(check_to_json(result)) : print_check(result, deep);
  });
}

void add_repair(Verb& program) {
  Verb& verb = program.add_store_verb(
      "repair",
      {"Mend a damaged store.",
       "It rebuilds damaged files from the parity and the spare copies that the store keeps. What "
       "is beyond those can come from a backup. It deletes no data, it can run beside other work, "
       "and it is safe to interrupt. The exit status is 1 if damage remains.",
       {"tensorcas repair checkpoints", "tensorcas repair checkpoints --from s3://bucket/backup"}});
  const auto& from =
      verb.option("--from OTHER",
                  "Fetch what is lost from this other store, such as a backup that push has made.");
  const bool& dry_run = verb.dry_run_flag();
  verb.action([&] {
    const auto other =
        from.empty() ? std::nullopt : std::optional(verb.open_store(from, /*create=*/false));
    const auto [actions, found, left] =
        verb.open_store().repair({dry_run, ProgressLine().hooks(), other ? &*other : nullptr});
    verb.fail_if(!left.ok);
    if (verb.wants_json()) {
      return print_json({{"dry_run", dry_run},
                         {"actions", actions},
                         {"found", found},
                         {"check", check_to_json(left)}});
    }
    for (const std::string& action : actions)
      fmt::print("{} {}\n", dry_run ? "would" : "done:", action);
    if (actions.empty()) fmt::print("nothing to repair\n");
    print_check(left, /*deep=*/true);
  });
}

}  // namespace

void add_health_verbs(Verb& program) {
  add_check(program);
  add_repair(program);
}

}  // namespace tensorcas::cli
