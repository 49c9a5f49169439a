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
  Verb& verb = program.add_store_verb(
      "push", {"Copy snapshots to another store.",
               "It sends only the data that the other store lacks, and creates that store if it "
               "does not exist. It removes nothing there. If a push is interrupted, run it again "
               "to go on. To fetch from a backup, push from the backup.",
               {"tensorcas push checkpoints /mnt/backup",
                "tensorcas push checkpoints s3://bucket/checkpoints run1/ --watch"}});
  const auto& location = verb.argument("OTHER", "The folder or URL of the store to copy to.");
  const auto& prefix =
      verb.option("PREFIX", "Copy only this run or folder. It is a failure if nothing matches.");
  const bool& overwrite = verb.flag(
      "--overwrite", "Replace a different snapshot that the other store has under the same name.");
  const bool& verify = verb.flag(
      "--verify",
      "Read the data that the other store has already, and send it again if it is damaged.");
  const bool& watch = verb.flag("--watch",
                                "Keep running, and copy each new snapshot. On Ctrl-C, SIGTERM or "
                                "SIGHUP, copy what is left and exit.");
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
    for (const NameRecord& inner :
         recursive ? below : store.list(without_slash(name) + '/', space)) {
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
  Verb& verb = program.add_store_verb(
      "rm", {"Remove snapshots by name.",
             "If one of the names does not exist or is pinned, nothing is removed. Run gc "
             "afterwards to free the space.",
             {"tensorcas rm checkpoints run1/step-100", "tensorcas rm checkpoints -r run1"}});
  const auto& names = verb.argument<std::vector<std::string>>("NAME", "The snapshots to remove.");
  const bool& recursive =
      verb.flag("-r,--recursive", "Also remove every snapshot whose name starts with NAME/.");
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

void add_prune(Verb& program) {
  Verb& verb = program.add_store_verb(
      "prune", {"Remove the old checkpoints of a run.",
                "Give at least one of the --keep options. A checkpoint stays if any of them keeps "
                "it, if it is pinned, or if it is the newest of its run. They count within each "
                "run that PREFIX covers. Run gc afterwards to free the space.",
                {"tensorcas prune checkpoints run1/ --keep-last 3 --keep-best loss",
                 "tensorcas prune checkpoints '' --keep-every 1000 --dry-run"}});
  const auto& prefix = verb.argument("PREFIX", "The run, such as run1. Pass '' for every run.");
  const auto& last =
      verb.count_option("--keep-last N", "Keep the N checkpoints that were saved last.");
  const auto& every = verb.count_option(
      "--keep-every N",
      "Keep the checkpoints whose step is a multiple of N, and those without a step.");
  const auto& key = verb.option(
      "--keep-best KEY",
      "Keep the checkpoint with the best value for this key of its meta, such as loss.");
  const auto& best_count =
      verb.count_option("--best-count N", "With --keep-best, keep the N best instead of one.");
  const auto& is_highest = verb.direction_flags();
  for (const char* name : {"--best-count", "--highest", "--lowest"})
    verb.parser().get_option(name)->needs("--keep-best");
  const bool& dry_run = verb.dry_run_flag();
  verb.action([&] {
    const bool keeps_best = verb.parser().count("--keep-best") > 0;
    if (last == 0 && every == 0 && !keeps_best)
      throw CLI::ValidationError("say what to keep, with --keep-last, --keep-every or --keep-best");
    PruneOptions options;
    options.keep_last = last;
    options.keep_every = every;
    if (keeps_best) options.keep_best = {key, std::max<std::uint64_t>(best_count, 1), is_highest};
    options.dry_run = dry_run;
    const Store store = verb.open_store();
    const auto [kept, removed] = store.prune(prefix, options);
    if (kept.empty() && removed.empty()) note_no_match(store, prefix, kSnapshots);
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
  Verb& verb = program.add_store_verb(
      "gc",
      {"Free the space that no snapshot needs.",
       "Snapshots share their data, so rm and prune only remove names, and this command deletes "
       "what is left over. It can run beside saves and loads, and it is safe to interrupt.",
       {"tensorcas gc checkpoints", "tensorcas gc checkpoints --grace 10m"}});
  const auto& grace = verb.option<std::int64_t>(
      "--grace TIME",
      "Assume that a save on another machine has died if it began this long ago, such as 90s, 20m "
      "or 1d. The default is 6h. Use it after a crash. No value can damage the store, but a save "
      "that was only slow may fail.",
      kDefaultGrace.count());
  const std::map<std::string, std::int64_t> seconds{{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
  verb.expect("--grace", CLI::AsNumberWithUnit(seconds, CLI::AsNumberWithUnit::CASE_SENSITIVE),
              "a time such as 90s, 20m, 6h or 1d");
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
