#include <CLI/CLI.hpp>
#include <cstdio>
#include <filesystem>
#include <iostream>

#include "tensorcas/display.h"
#include "tensorcas/trace.h"
#include "tools/cli/cache.h"
#include "tools/cli/commands.h"

namespace tensorcas::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

std::string last_part(const std::string& path) {
  const std::filesystem::path normal = std::filesystem::absolute(path).lexically_normal();
  return escape((normal.has_filename() ? normal : normal.parent_path()).filename().native());
}

void add_prune_rules(CLI::App& verb, PruneOptions& rules) {
  const auto at_least_one = CLI::Range(std::int64_t{1}, INT64_MAX, "N");
  CLI::App* group = verb.add_option_group("Rules", "A snapshot stays if any rule keeps it");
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
      "The one with the lowest value for this key of its meta");
  verb.add_option("--best-count", rules.keep_best.count, "Keep the N best, not one")
      ->check(at_least_one)
      ->needs(best);
  verb.add_flag("--highest", rules.keep_best.highest, "The highest value is best")->needs(best);
}

void add_repro_options(CLI::App& verb, ReproOptions& options) {
  verb.add_option("out", options.folder, "The folder for repro.py and its tensors")->required();
  verb.add_option("--failure", options.failure,
                  "By default an exception if the trace raised one, or else non-finite")
      ->check(CLI::IsMember({"non-finite", "exception", "compiled", "device"}));
  verb.add_option("--against", options.against,
                  "The backend or device to compare with: inductor, cuda");
  verb.add_option("--allow", options.allowed, "Trust the ops of this namespace");
}

/// The verbs of `tensorcas cache STORE`, and what they parse into.
class CacheVerbs {
 public:
  CacheVerbs(CLI::App& app, const Host& host)
      : host_(host), group_(*app.add_subcommand("cache", "Look after the compile cache")) {
    group_.add_option("store", folder_, "The store's folder or URL")->required();
    group_.add_flag("--json", json_, "Print JSON");
    group_.require_subcommand(1)->footer("Example: tensorcas cache STORE stats");

    add("stats", "Show entries, hits, misses and time saved",
        [this] { cache_stats(store(), style()); });
    add("ls", "List entries, least recently used first", [this] {
      cache_list(store(), word_, style());
    }).add_option("cache", word_, "Only those of this cache, such as fx-graph");
    add("why", "Say why a key had missed before its entry was made", [this] {
      cache_why(store(), word_, style());
    }).add_option("key", word_, "The start of a key; by default that of the last graph");
    add_transfers();

    CLI::App& evict = add("evict", "Remove the least recently used entries",
                          [this] { cache_evict(store(), max_bytes_, dry_run_, style()); });
    evict.add_option("--max-size", max_bytes_, "What may stay, such as 2G; 0 for nothing")
        ->transform(CLI::AsSizeValue(false))
        ->required();
    CLI::App& remove = add("rm", "Forget a standalone artifact",
                           [this] { cache_remove(store(), word_, dry_run_, style()); });
    remove.add_option("name", word_, "The artifact")->required();
    for (CLI::App* verb : {&evict, &remove})
      verb->add_flag("-n,--dry-run", dry_run_, "Only say what would happen");
  }

 private:
  void add_transfers() {
    CLI::App& in = add("import", "Store a bundle or a standalone artifact of PyTorch's", [this] {
      std::error_code error;
      cache_import(store(std::filesystem::exists(path_, error)), path_,
                   word_.empty() ? last_part(path_) : word_, style());
    });
    in.add_option("path", path_, "The file, or an unpacked artifact's folder")->required();
    in.add_option("--name", word_,
                  "For a standalone artifact; by default the last part of the path");

    CLI::App& out = add("export", "Write a bundle for PyTorch, or a standalone artifact",
                        [this] { cache_export(store(), path_, export_, style()); });
    out.add_option("path", path_, "The file or folder to write")->required();
    CLI::Option* name = out.add_option("--name", export_.name, "The standalone artifact");
    out.add_flag("--unpacked", export_.unpacked, "Add its files to a folder")->needs(name);
    out.add_flag("--all", export_.everything, "Every entry, for another tensorcas cache")
        ->excludes(name);
    out.add_flag("--overwrite", export_.overwrite, "Replace a file");
  }

  CLI::App& add(const char* verb, const char* description, std::function<void()> action) {
    CLI::App& command = *group_.add_subcommand(verb, description)->callback(std::move(action));
    command.add_flag("--json", json_, "Print JSON");
    return command;
  }
  Store store(bool create = false) const { return host_.open(folder_, create); }
  Style style() const { return json_ ? Style::kJson : Style::kText; }

  const Host& host_;
  CLI::App& group_;
  std::string folder_;
  std::string word_;
  std::string path_;
  CacheExport export_;
  std::uint64_t max_bytes_ = 0;
  bool json_ = false;
  bool dry_run_ = false;
};

int parse_and_run(std::vector<std::string> arguments, const Host& host) {
  CLI::App app("Keep checkpoints in a tensorcas store.", "tensorcas");
  app.set_version_flag("--version", TENSORCAS_VERSION);
  app.require_subcommand(1);
  app.footer("Exit status: 0 for success, 1 for a failure or damage, 2 for wrong usage.");

  std::string folder;
  std::string name;
  std::string path;
  bool json = false;
  bool is_complete = true;
  CLI::App* import_verb = nullptr;
  const auto add_verb = [&](const char* verb, const char* description, const char* example,
                            const std::function<void(const Store&, Style)>& action) {
    CLI::App* command = app.add_subcommand(verb, description);
    command->add_option("store", folder, "The store's folder or URL")->required();
    command->add_flag("--json", json, "Print JSON");
    command->footer(std::string("Example: tensorcas ") + example);
    command->callback([&, action, command] {
      std::error_code error;
      const bool create = command == import_verb && std::filesystem::exists(path, error);
      action(host.open(folder, create), json ? Style::kJson : Style::kText);
    });
    return command;
  };

  std::optional<std::string> parent;
  bool overwrite = false;
  import_verb = add_verb("import", "Store a file or a folder, creating the store if need be",
                         "import checkpoints runs/", [&](const Store& store, Style style) {
                           is_complete =
                               import_files(store, path, name.empty() ? last_part(path) : name,
                                            parent, overwrite, style);
                         });
  import_verb->add_option("path", path, "The file or folder")->required();
  import_verb->add_option("--name", name, "For the snapshot; by default the last part of the path");
  import_verb->add_option("--parent", parent,
                          "A snapshot that it resembles, such as its base model");
  import_verb->add_flag("--overwrite", overwrite, "Replace snapshots that hold other files");

  CLI::App* export_verb = add_verb(
      "export", "Write what was imported, or any snapshot as .safetensors or .pt",
      "export checkpoints run1/step-100 model.safetensors", [&](const Store& store, Style style) {
        is_complete = export_files(store, name, path, overwrite, style);
      });
  export_verb->add_option("name", name, "The snapshot")->required();
  export_verb->add_option("path", path, "The file or folder to write")->required();
  export_verb->add_flag("--overwrite", overwrite,
                        "Replace a file, or a folder with all that it holds");

  std::string space = kSnapshots;
  CLI::App* ls_verb = add_verb("ls", "List snapshots, oldest first", "ls checkpoints run1/",
                               [&](const Store& store, Style style) {
                                 list(store, {space, name}, style);
                               });
  ls_verb->add_option("prefix", name, "Only names that start with this");
  bool as_dot = false;
  CLI::App* show_verb = add_verb(
      "show", "Show the tensors of a snapshot, or the ops of a trace",
      "show checkpoints run1/step-100", [&](const Store& store, Style style) {
        const bool is_trace = as_dot || space != kSnapshots ||
                              (!store.contains(name) && store.contains(name, capture::kTraces));
        is_trace ? show_trace(store, name, as_dot, style) : show(store, name, style);
      });
  show_verb->add_option("name", name, "The snapshot or trace")->required();
  show_verb->add_flag("--dot", as_dot, "Print a trace for Graphviz");
  ReproOptions repro_options;
  CLI::App* repro_verb =
      add_verb("repro", "Shrink a failing trace to a script", "repro checkpoints nan out/",
               [&](const Store& store, Style style) {
                 store.reader().resolve({capture::kTraces, name});
                 repro(host, folder, name, repro_options, style);
               });
  repro_verb->add_option("name", name, "The trace")->required();
  add_repro_options(*repro_verb, repro_options);
  std::string other;
  CLI::App* diff_verb =
      add_verb("diff", "Compare the tensors of two snapshots",
               "diff checkpoints run1/step-100 run1/step-200",
               [&](const Store& store, Style style) { diff(store, name, other, style); });
  diff_verb->add_option("before", name, "One snapshot")->required();
  diff_verb->add_option("after", other, "The other")->required();
  bool per_snapshot = false;
  add_verb("stats", "Show how much the store holds and takes", "stats checkpoints --per-snapshot",
           [&](const Store& store, Style style) { stats(store, per_snapshot, style); })
      ->add_flag("--per-snapshot", per_snapshot,
                 "Also show what removing each snapshot would free");

  PushOptions push_options;
  CLI::App* push_verb = add_verb(
      "push", "Copy snapshots to another store, sending only what it lacks",
      "push /nvme/checkpoints s3://bucket/checkpoints run1/", [&](const Store& store, Style style) {
        push_options.space = space;
        push(store, host.open(path, /*create=*/true), push_options, style);
      });
  push_verb->add_option("target", path, "The other store's folder or URL")->required();
  push_verb->add_option("prefix", push_options.prefix, "Only names that start with this");
  push_verb->add_flag("--overwrite", push_options.overwrite,
                      "Replace what it has under the same name");
  push_verb->add_flag("--verify", push_options.verify,
                      "Read what it has, and heal that if it is damaged");

  std::vector<std::string> names;
  PruneOptions rules;
  bool dry_run = false;
  CLI::App* rm_verb = add_verb(
      "rm", "Forget snapshots", "rm checkpoints run1/step-100",
      [&](const Store& store, Style style) { remove(store, space, names, dry_run, style); });
  rm_verb->add_option("names", names, "The snapshots")->required();
  CLI::App* prune_verb = add_verb("prune", "Forget the snapshots that no rule keeps",
                                  "prune checkpoints run1/ --keep-last 3 --keep-best loss",
                                  [&](const Store& store, Style style) {
                                    rules.dry_run = dry_run;
                                    prune(store, name, rules, style);
                                  });
  prune_verb->add_option("prefix", name, "Only names that start with this; '' for all")->required();
  add_prune_rules(*prune_verb, rules);
  std::int64_t grace = kDefaultGrace.count();
  CLI::App* gc_verb =
      add_verb("gc", "Free the space that no snapshot needs", "gc checkpoints",
               [&](const Store& store, Style style) {
                 gc(store, {.dry_run = dry_run, .grace = std::chrono::seconds(grace)}, style);
               });
  gc_verb
      ->add_option("--grace", grace,
                   "Take saves that began this long ago for dead: 90s, 20m; by default 6h")
      ->transform(CLI::AsNumberWithUnit(
          std::map<std::string, std::int64_t>{{"s", 1}, {"m", 60}, {"h", 3600}},
          CLI::AsNumberWithUnit::CASE_SENSITIVE, "s|m|h"));
  bool deep = false;
  add_verb("check", "Look for damage, and name what it hurts", "check checkpoints --deep",
           [&](const Store& store, Style style) { is_complete = check(store, deep, style); })
      ->add_flag("--deep", deep, "Read every byte, and recompute every address");
  CLI::App* repair_verb = add_verb(
      "repair", "Mend what can be mended, deleting nothing", "repair checkpoints",
      [&](const Store& store, Style style) { is_complete = repair(store, dry_run, style); });
  for (CLI::App* verb : {rm_verb, prune_verb, gc_verb, repair_verb}) {
    verb->add_flag("-n,--dry-run", dry_run, "Only say what would happen");
  }

  for (CLI::App* verb : {ls_verb, show_verb, rm_verb, push_verb}) {
    verb->add_flag_callback(
        "--traces", [&] { space = capture::kTraces; }, "Traces, not snapshots");
  }
  CacheVerbs cache_verbs(app, host);

  try {
    std::ranges::reverse(arguments);  // As CLI11 wants them.
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write the output");
  return is_complete ? 0 : kFailure;
}

}  // namespace

int run(std::vector<std::string> arguments, const Host& host) {
  try {
    return parse_and_run(std::move(arguments), host);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::cerr << "tensorcas: " << error.what() << '\n';
    return kFailure;
  }
}

}  // namespace tensorcas::cli
