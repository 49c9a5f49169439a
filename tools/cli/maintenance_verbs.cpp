// push, rm, prune and gc.
#include <set>
#include <thread>

#include "tensorcas/trace.h"
#include "tools/cli/deferred_stop.h"
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

std::string without_slash(const std::string& name) {
  return name.substr(0, name.size() - (name.ends_with('/') ? 1 : 0));
}

void print_removed(const std::vector<std::string>& names, bool dry_run) {
  for (const std::string& name : names) {
    fmt::print("{} {}\n", dry_run ? "would remove" : "removed", escape(name));
  }
  if (names.empty()) fmt::print("nothing to remove\n");
  if (!names.empty() && !dry_run) fmt::print("Run tensorcas gc to free the space.\n");
}

void print_at_once(std::FILE* file, const std::string& line) {
  fmt::print(file, "{}\n", line);
  std::fflush(file);
}

/// The trainer that is started beside this command may not have made its store yet.
Store await_store(const Verb& verb) {
  for (bool has_said_so = false;; std::this_thread::sleep_for(std::chrono::milliseconds(200))) {
    try {
      return verb.open_store();
    } catch (const NotFoundError&) {
      if (DeferredStop::has_come()) throw;
      if (!std::exchange(has_said_so, true))
        print_at_once(stderr, "tensorcas: the store does not exist yet; waiting for it");
    }
  }
}

void push_and_watch(Verb& verb, const std::string& location, const PushOptions& options) {
  const DeferredStop stop;
  const Store store = await_store(verb);
  const Store target = verb.open_store(location, /*create=*/true);
  const auto warn = [](const std::string& problem) {
    print_at_once(stderr, "tensorcas: " + problem);
  };
  const auto show = [&](const PushResult& result) {
    std::string lines;
    for (const std::string& name : result.names) lines += "pushed " + escape(name) + '\n';
    print_at_once(stdout, verb.wants_json() ? format_json({{"names", result.names},
                                                           {"sent_bytes", result.sent_bytes}})
                                            : lines + "sent " + format_size(result.sent_bytes));
  };
  verb.fail_if(!store.keep_pushing(target, options, {{}, DeferredStop::has_come, warn}, show));
  DeferredStop::dismiss();  // A signal is how this command is meant to end.
}

void add_push(Verb& program) {
  Verb& verb =
      program.add_store_verb("push", "Copy snapshots to another store, sending only what it lacks",
                             "/nvme/checkpoints s3://bucket/checkpoints run1/");
  const auto& location = verb.argument("target", "The other store's folder or URL");
  const auto& prefix = verb.option("prefix", "Only this run or folder");
  const bool& overwrite = verb.flag("--overwrite", "Replace what it has under the same name");
  const bool& verify = verb.flag("--verify", "Read what it has, and heal that if it is damaged");
  const bool& watch = verb.flag("--watch", "Go on pushing each new snapshot, until a signal comes");
  const auto& space = verb.traces_flag();
  verb.action([&] {
    if (watch) return push_and_watch(verb, location, {prefix, overwrite, verify, space});
    const Store store = verb.open_store();  // First, so that a wrong source creates no target.
    if (!prefix.empty() && store.list(prefix, space).empty() &&
        !store.contains(without_slash(prefix), space)) {
      throw NotFoundError(fmt::format("nothing in the store {} belongs to {}; ls lists them",
                                      quote(store.location()), quote(prefix)));
    }
    const Store target = verb.open_store(location, /*create=*/true);
    const PushResult result = store.push(target, {.prefix = prefix,
                                                  .overwrite = overwrite,
                                                  .verify = verify,
                                                  .space = space,
                                                  .hooks = ProgressLine().hooks()});
    if (verb.wants_json())
      return print_json({{"names", result.names}, {"sent_bytes", result.sent_bytes}});
    for (const std::string& name : result.names) fmt::print("pushed {}\n", escape(name));
    fmt::print("sent {}\n", format_size(result.sent_bytes));
    if (space == kSnapshots && !store.list(prefix, capture::kTraces).empty()) {
      fmt::print("Traces were left out; push --traces sends them.\n");
    }
  });
}

/// Throws unless all the given names exist, so that a mistake removes nothing.
std::vector<std::string> names_to_remove(const Store& store, const std::vector<std::string>& names,
                                         const std::string& space, bool recursive) {
  std::vector<std::string> removed;
  std::set<std::string> seen;
  const auto take = [&](const std::string& name) {
    if (seen.insert(name).second) removed.push_back(name);
  };
  for (const std::string& given : names) {
    const std::string name = recursive ? without_slash(given) : given;
    if (name.empty()) throw InvalidArgumentError("a name is empty, so nothing was removed");
    if (!recursive && !store.contains(name, space) && store.contains(name, capture::kTraces))
      throw NotFoundError(quote(name) + " is a trace; add --traces");
    const auto below = recursive ? store.list(name + '/', space) : std::vector<NameRecord>();
    for (const NameRecord& record : below) take(record.name.text);
    for (const NameRecord& inner : recursive ? below : store.list(name + '/', space)) {
      const bool would_go = space == kSnapshots && place_of(inner.name.text).checkpoint == name;
      if (recursive || (!would_go && store.contains(name, space))) continue;
      throw InvalidArgumentError(quote(name) + " is a folder, so nothing was removed; add -r");
    }
    if (below.empty() || store.contains(name, space))
      take(store.reader().resolve({space, name}).name.text);
  }
  for (const std::string& name : removed) {
    if (space != kSnapshots || !store.contains(name, kPins)) continue;
    throw InvalidArgumentError(quote(name) + " is pinned, so nothing was removed; unpin it first");
  }
  return removed;
}

void add_rm(Verb& program) {
  Verb& verb = program.add_store_verb("rm", "Forget snapshots", "checkpoints run1/step-100");
  const auto& names = verb.argument<std::vector<std::string>>("names", "The snapshots");
  const bool& recursive = verb.flag("-r,--recursive", "Also all the names under NAME/");
  const bool& dry_run = verb.dry_run_flag();
  const auto& space = verb.traces_flag();
  verb.action([&] {
    const Store store = verb.open_store();
    const std::vector<std::string> removed = names_to_remove(store, names, space, recursive);
    for (const std::string& name : removed) {
      // It may have gone with a folder.
      if (!dry_run && store.contains(name, space)) store.remove(name, space);
    }
    if (verb.wants_json()) return print_json({{"dry_run", dry_run}, {"removed", removed}});
    print_removed(removed, dry_run);
    for (const std::string& name : names) {
      if (recursive || store.list(name + '/', space).empty()) continue;
      fmt::print("The names under {} stay; rm -r removes them.\n", quote(name + '/'));
    }
  });
}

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

void add_prune(Verb& program) {
  Verb& verb = program.add_store_verb("prune", "Forget the snapshots that no rule keeps",
                                      "checkpoints run1/ --keep-last 3 --keep-best loss");
  const auto& prefix = verb.argument("prefix", "A run, such as run1; '' for every run");
  auto& options = verb.variable<PruneOptions>();
  add_prune_rules(verb.parser(), options);
  const bool& dry_run = verb.dry_run_flag();
  verb.action([&] {
    options.dry_run = dry_run;
    const auto [kept, removed] = verb.open_store().prune(prefix, options);
    if (verb.wants_json()) {
      return print_json({{"dry_run", dry_run}, {"kept", kept}, {"removed", removed}});
    }
    for (const std::string& name : kept) {
      fmt::print("{} {}\n", dry_run ? "would keep" : "kept", escape(name));
    }
    print_removed(removed, dry_run);
  });
}

void add_gc(Verb& program) {
  Verb& verb = program.add_store_verb("gc", "Free the space that no snapshot needs", "checkpoints");
  const CLI::AsNumberWithUnit in_seconds(
      std::map<std::string, std::int64_t>{{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}},
      CLI::AsNumberWithUnit::CASE_SENSITIVE, "s|m|h|d");
  auto& grace = verb.variable<std::int64_t>(kDefaultGrace.count());
  verb.parser()
      .add_option("--grace", grace,
                  "Take saves that began this long ago for dead: 90s, 20m; by default 6h")
      ->transform(in_seconds);
  const bool& dry_run = verb.dry_run_flag();
  verb.action([&] {
    const GcResult result = verb.open_store().gc({.dry_run = dry_run,
                                                  .hooks = ProgressLine().hooks(),
                                                  .grace = std::chrono::seconds(grace)});
    if (verb.wants_json()) {
      return print_json({{"dry_run", dry_run},
                         {"freed_bytes", result.freed_bytes},
                         {"written_bytes", result.written_bytes},
                         {"removed_packs", result.removed_packs},
                         {"deferred_bytes", result.deferred_bytes},
                         {"unknown_bytes", result.unknown_bytes}});
    }
    Rows rows = {{dry_run ? "would free" : "freed", format_size(result.freed_bytes)},
                 {dry_run ? "would rewrite" : "rewrote", format_size(result.written_bytes)}};
    if (result.deferred_bytes > 0) {
      rows.push_back({"deferred", format_size(result.deferred_bytes),
                      "in use, or no room to repack; run gc again later"});
    }
    if (result.unknown_bytes > 0) {
      rows.push_back({"left alone", format_size(result.unknown_bytes),
                      "packs that are damaged, or that the log does not mention; run repair"});
    }
    print_table(rows, "lrl");
  });
}

}  // namespace

void add_maintenance_verbs(Verb& program) {
  for (const auto add : {add_push, add_rm, add_prune, add_gc}) add(program);
}

}  // namespace tensorcas::cli
