#include "tools/cli/store_verbs.h"

#include "tensorcas/display.h"
#include "tensorcas/trace.h"

namespace tensorcas::cli {
namespace {

void add_prune_rules(CLI::App& verb, PruneOptions& rules) {
  const auto at_least_one = CLI::Range(std::int64_t{1}, INT64_MAX, "N");
  CLI::App* group =
      verb.add_option_group("Rules", "In each run, the newest stays, and whatever any rule keeps");
  group->require_option();
  group->add_option("--keep-last", rules.keep_last, "The N saved last")->check(at_least_one);
  group->add_option("--keep-every", rules.keep_every, "Those whose step is a multiple of N")
      ->check(at_least_one);
  CLI::Option* best = group->add_option_function<std::string>(
      "--keep-best",
      [&rules](const std::string& key) {
        rules.keep_best.key = key;
        rules.keep_best.count = std::max<std::uint64_t>(rules.keep_best.count, 1);
      },
      "The one with the best value for this key of its meta, such as loss");
  verb.add_option("--best-count", rules.keep_best.count, "Keep the N best, not one")
      ->check(at_least_one)
      ->needs(best);
  const auto add_direction = [&](const char* flag, bool highest, const char* help) {
    const auto choose = [&rules, highest] { rules.keep_best.highest = highest; };
    return verb.add_flag_callback(flag, choose, help)->needs(best);
  };
  add_direction("--highest", true, "The highest value is best, whatever the key")
      ->excludes(add_direction("--lowest", false, "The lowest value is best, whatever the key"));
}

}  // namespace

StoreVerbs::StoreVerbs(CLI::App& app, const Host& host) : Verbs(host), app_(app) {
  add_import();
  add_export();
  add_ls();
  add_show();
  add_repro();
  add_diff();
  add_stats();
  add_push();
  add_rm();
  add_prune();
  add_gc();
  add_check();
  add_repair();
}

CLI::App& StoreVerbs::add(const char* name, const char* description, const char* example) {
  CLI::App& verb = *app_.add_subcommand(name, description);
  add_store_argument(verb);
  add_json_flag(verb);
  verb.footer(std::string("Example: tensorcas ") + name + " " + example);
  return verb;
}

void StoreVerbs::add_traces_flag(CLI::App& verb) {
  verb.add_flag_callback(
      "--traces", [this] { space_ = capture::kTraces; }, "Traces, not snapshots");
}

void StoreVerbs::add_import() {
  CLI::App& verb =
      add("import", "Store a file or a folder, creating the store if need be", "checkpoints runs/");
  verb.add_option("path", path_, "The file or folder")->required();
  verb.add_option("--name", name_, "For the snapshot; by default the last part of the path");
  verb.add_option("--parent", parent_, "A snapshot that it resembles, such as its base model");
  verb.add_flag("--overwrite", overwrite_, "Replace snapshots that hold other files");
  verb.callback([this] {
    const Store store = open_store_for_import();
    is_complete_ = import_files(store, path_, name_for_import(), parent_, overwrite_, style());
  });
}

void StoreVerbs::add_export() {
  CLI::App& verb = add("export", "Write what was imported, or convert to .safetensors or .pt",
                       "checkpoints run1/step-100 model.safetensors --key model");
  verb.add_option("name", name_, "The snapshot")->required();
  verb.add_option("path", path_, "The file or folder to write")->required();
  verb.add_flag("--overwrite", export_.overwrite,
                "Replace the files that the snapshot has too; a folder's other files stay");
  verb.add_option("--key", export_.key, "Convert only this part, such as model");
  verb.callback(
      [this] { is_complete_ = export_files(open_store(), name_, path_, export_, style()); });
}

void StoreVerbs::add_ls() {
  CLI::App& verb = add("ls", "List snapshots, oldest first", "checkpoints run1/");
  verb.add_option("prefix", name_, "Only this run or folder");
  add_traces_flag(verb);
  verb.callback([this] { list(open_store(), {space_, name_}, style()); });
}

void StoreVerbs::add_show() {
  CLI::App& verb = add("show", "Show the tensors of a snapshot, or the ops of a trace",
                       "checkpoints run1/step-100");
  verb.add_option("name", name_, "The snapshot or trace")->required();
  verb.add_flag("--dot", as_dot_, "Print a trace for Graphviz");
  add_traces_flag(verb);
  verb.callback([this] {
    const Store store = open_store();
    const bool is_trace = as_dot_ || space_ != kSnapshots ||
                          (!store.contains(name_) && store.contains(name_, capture::kTraces));
    is_trace ? show_trace(store, name_, as_dot_, style()) : show(store, name_, style());
  });
}

void StoreVerbs::add_repro() {
  CLI::App& verb = add("repro", "Shrink a failing trace to a script", "checkpoints nan out/");
  verb.add_option("name", name_, "The trace")->required();
  verb.add_option("out", repro_.folder, "The folder for repro.py and its tensors")->required();
  verb.add_option("--failure", repro_.failure,
                  "By default an exception if the trace raised one, or else non-finite")
      ->check(CLI::IsMember({"non-finite", "exception", "compiled", "device"}));
  verb.add_option("--against", repro_.against,
                  "The backend or device to compare with: inductor, cuda");
  verb.add_option("--allow", repro_.allowed, "Trust the ops of this namespace");
  verb.callback([this] {
    const Store store = open_store();
    store.reader().resolve({capture::kTraces, name_});
    repro(host_, location_, name_, repro_, style());
  });
}

void StoreVerbs::add_diff() {
  CLI::App& verb = add("diff", "Compare the tensors of two snapshots",
                       "checkpoints run1/step-100 run1/step-200");
  verb.add_option("before", name_, "One snapshot")->required();
  verb.add_option("after", other_name_, "The other")->required();
  verb.callback([this] { diff(open_store(), name_, other_name_, style()); });
}

void StoreVerbs::add_stats() {
  CLI::App& verb =
      add("stats", "Show how much the store holds and takes", "checkpoints --per-snapshot");
  verb.add_flag("--per-snapshot", per_snapshot_,
                "Also show what removing each snapshot would free");
  verb.callback([this] { stats(open_store(), per_snapshot_, style()); });
}

void StoreVerbs::add_push() {
  CLI::App& verb = add("push", "Copy snapshots to another store, sending only what it lacks",
                       "/nvme/checkpoints s3://bucket/checkpoints run1/");
  verb.add_option("target", path_, "The other store's folder or URL")->required();
  verb.add_option("prefix", push_.prefix, "Only this run or folder");
  verb.add_flag("--overwrite", push_.overwrite, "Replace what it has under the same name");
  verb.add_flag("--verify", push_.verify, "Read what it has, and heal that if it is damaged");
  add_traces_flag(verb);
  verb.callback([this] {
    const Store store = open_store();  // First, so that a wrong source creates no target.
    push_.space = space_;
    check_prefix(store, {space_, push_.prefix});
    push(store, host_.open(path_, /*create=*/true), push_, style());
  });
}

void StoreVerbs::add_rm() {
  CLI::App& verb = add("rm", "Forget snapshots", "checkpoints run1/step-100");
  verb.add_option("names", names_, "The snapshots")->required();
  verb.add_flag("-r,--recursive", recursive_, "Also all the names under NAME/");
  add_dry_run_flag(verb);
  add_traces_flag(verb);
  verb.callback([this] {
    const Store store = open_store();
    for (const std::string& name : names_) {
      if (recursive_ || store.contains(name, space_) || !store.contains(name, capture::kTraces))
        continue;
      throw NotFoundError(quote(name) + " is a trace; add --traces");
    }
    remove(store, names_, {space_, recursive_, dry_run_}, style());
  });
}

void StoreVerbs::add_prune() {
  CLI::App& verb = add("prune", "Forget the snapshots that no rule keeps",
                       "checkpoints run1/ --keep-last 3 --keep-best loss");
  verb.add_option("prefix", name_, "A run, such as run1; '' for every run")->required();
  add_prune_rules(verb, prune_);
  add_dry_run_flag(verb);
  verb.callback([this] {
    prune_.dry_run = dry_run_;
    prune(open_store(), name_, prune_, style());
  });
}

void StoreVerbs::add_gc() {
  CLI::App& verb = add("gc", "Free the space that no snapshot needs", "checkpoints");
  const CLI::AsNumberWithUnit in_seconds(
      std::map<std::string, std::int64_t>{{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}},
      CLI::AsNumberWithUnit::CASE_SENSITIVE, "s|m|h|d");
  verb.add_option("--grace", grace_seconds_,
                  "Take saves that began this long ago for dead: 90s, 20m; by default 6h")
      ->transform(in_seconds);
  add_dry_run_flag(verb);
  verb.callback([this] {
    gc(open_store(), {.dry_run = dry_run_, .grace = std::chrono::seconds(grace_seconds_)}, style());
  });
}

void StoreVerbs::add_check() {
  CLI::App& verb = add("check", "Look for damage, and name what it hurts", "checkpoints --deep");
  verb.add_flag("--deep", deep_, "Read every byte, and recompute every address");
  verb.callback([this] { is_complete_ = check(open_store(), deep_, style()); });
}

void StoreVerbs::add_repair() {
  CLI::App& verb = add("repair", "Mend what can be mended, deleting nothing", "checkpoints");
  add_dry_run_flag(verb);
  verb.callback([this] { is_complete_ = repair(open_store(), dry_run_, style()); });
}

}  // namespace tensorcas::cli
