// The verbs of `tensorcas cache STORE`.
#include <algorithm>

#include "tensorcas/bundle.h"
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

using cache::Cache;
using cache::Listed;

void print_bundle(const Verb& verb, const char* done, const cache::Bundle& bundle) {
  std::map<std::string, std::vector<std::string>> keys;
  for (const cache::Artifact& artifact : bundle.artifacts())
    keys[artifact.type].push_back(artifact.key);
  if (verb.wants_json()) return print_json({{"artifacts", keys}});
  for (const auto& [type, some] : keys)
    fmt::print("{} {} of type {}\n", done, some.size(), escape(type));
  if (keys.empty()) fmt::print("{} an empty bundle\n", done);
}

void print_standalone(const Verb& verb, const char* done, const std::string& name) {
  verb.wants_json() ? print_json({{"standalone", name}})
                    : fmt::print("{} {}\n", done, escape(name));
}

Verb& add_cache_verb(Verb& group, const std::string& name, const Help& help) {
  Verb& verb = group.add_verb(name, help);
  verb.add_json_flag();
  return verb;
}

void add_cache_stats(Verb& group) {
  Verb& verb = add_cache_verb(
      group, "stats",
      {"Show how well the cache works.",
       "For each of PyTorch's caches, it counts the entries, the hits and the misses, and the time "
       "that the hits have saved. The counts cover every process that has used the store.",
       {"tensorcas cache my-cache stats"}});
  verb.action([&] {
    Json all = Json::object();
    Rows rows = {{"CACHE", "ENTRIES", "SIZE", "HITS", "REMOTE", "MISSES", "PUTS", "ERRORS", "READ",
                  "WRITTEN", "SAVED"}};
    for (const auto& [name, stats] : Cache(verb.open_store()).stats()) {
      const auto& [hits, remote_hits, misses, puts, errors, hit_bytes, put_bytes, saved] =
          stats.counters;
      Json& fields = all[to_utf8(name)];
      fields = {{"entries", stats.entries},   {"bytes", stats.bytes},   {"hits", hits},
                {"remote_hits", remote_hits}, {"misses", misses},       {"puts", puts},
                {"errors", errors},           {"hit_bytes", hit_bytes}, {"put_bytes", put_bytes},
                {"seconds_saved", saved}};
      auto& row = rows.emplace_back(
          std::vector{escape(name), std::to_string(stats.entries), format_size(stats.bytes)});
      for (const std::uint64_t count : {hits, remote_hits, misses, puts, errors})
        row.push_back(std::to_string(count));
      row.insert(row.end(),
                 {format_size(hit_bytes), format_size(put_bytes), fmt::format("{:.1f} s", saved)});
    }
    verb.wants_json() ? print_json(all) : print_table(rows, "lrrrrrrrrrr");
  });
}

void add_cache_ls(Verb& group) {
  Verb& verb = add_cache_verb(
      group, "ls",
      {"List the entries, least recently used first.",
       "TOOK is the time that it took to make an entry. Standalone artifacts come last.",
       {"tensorcas cache my-cache ls fx-graph"}});
  const auto& cache = verb.option(
      "CACHE", "List only the entries of this one of PyTorch's caches, such as fx-graph.");
  verb.action([&] {
    const Store store = verb.open_store();
    std::vector<Listed> entries = Cache(store).list(cache);
    if (cache.empty() || cache == "standalone") {
      for (const NameRecord& record : store.list("", cache::kStandalones)) {
        entries.push_back({"standalone", record.name.text, "", record.logical_bytes, 0,
                           record.saved_at_ns, record.saved_at_ns});
      }
    }
    Json all = Json::array();
    Rows rows = {{"CACHE", "KEY", "SIZE", "TOOK", "USED"}};
    for (const Listed& each : entries) {
      all.push_back({{"cache", each.cache},
                     {"key", each.key},
                     {"id", each.id},
                     {"bytes", each.bytes},
                     {"seconds", each.seconds},
                     {"made_at", format_time(each.made_at_ns)},
                     {"used_at", format_time(each.used_at_ns)}});
      rows.push_back({escape(each.cache), escape(each.key), format_size(each.bytes),
                      fmt::format("{:.1f} s", each.seconds), format_time(each.used_at_ns)});
    }
    verb.wants_json() ? print_json(all) : print_table(rows, "llrrl");
  });
}

void add_cache_why(Verb& group) {
  Verb& verb = add_cache_verb(
      group, "why",
      {"Explain why something had to be compiled again.",
       "It shows how an entry differs from the most similar one that the cache held before.",
       {"tensorcas cache my-cache why"}});
  const auto& key = verb.option("KEY",
                                "The start of the entry's key, as ls shows it. The default is the "
                                "graph that was compiled last.");
  verb.action([&] {
    Cache cache(verb.open_store());
    std::vector<Listed> entries = cache.list(key.empty() ? "fx-graph" : "");
    std::erase_if(entries, [&](const Listed& each) { return !each.key.starts_with(key); });
    const auto last = std::ranges::max_element(entries, {}, &Listed::made_at_ns);
    const auto item = entries.empty() ? std::nullopt : cache.read(*last);
    if (!item) {
      throw NotFoundError(
          (key.empty() ? "the cache has no graph" : "no key starts with " + quote(key)) +
          "; a miss can be explained once its result is stored");
    }
    const cache::Explanation why = cache.explain(item->key, item->entry.details, last->made_at_ns);
    if (!verb.wants_json()) return fmt::print("{}", why.text(item->key));
    print_json({{"cache", last->cache},
                {"key", last->key},
                {"nearest", why.nearest ? Json(why.nearest->key) : Json()},
                {"had", why.had},
                {"wanted", why.wanted}});
  });
}

void add_cache_import(Verb& group) {
  Verb& verb = add_cache_verb(group, "import",
                              {"Put a bundle or a standalone artifact into the cache.",
                               "The store is created if it does not exist.",
                               {"tensorcas cache my-cache import bundle.bin"}});
  const auto& path = verb.argument("PATH", "The file, or the folder of an unpacked artifact.");
  const auto& given_name =
      verb.option("--name ARTIFACT",
                  "Give a standalone artifact this name. By default it is the last part of PATH.");
  verb.action([&] {
    const Store store = verb.open_store_to_import(path);
    const std::string name = name_for_import(given_name, path);
    try {
      if (cache::is_standalone(path)) {
        save_standalone(store, name, cache::read_standalone(path));
        return print_standalone(verb, "imported", name);
      }
      const auto bundle = cache::Bundle::parse(cache::read_blob(path));
      Cache cache(store, {.max_bytes = UINT64_MAX});
      import_bundle(cache, bundle);
      print_bundle(verb, "imported", bundle);
    } catch (Error& error) {
      error.add_context("cannot import " + quote(path));
      throw;
    }
  });
}

void add_cache_export(Verb& group) {
  Verb& verb = add_cache_verb(
      group, "export",
      {"Write a bundle or a standalone artifact.",
       "Without options it writes a bundle, which torch.compiler.load_cache_artifacts can load on "
       "a machine without tensorcas.",
       {"tensorcas cache my-cache export bundle.bin",
        "tensorcas cache my-cache export model/ --name model --unpacked"}});
  const auto& path = verb.argument("PATH", "The file or the folder to write.");
  const auto& name =
      verb.option("--name ARTIFACT", "Write this standalone artifact instead of a bundle.");
  const bool& unpacked =
      verb.flag("--unpacked", "With --name, add the artifact's files to the folder PATH.");
  const bool& everything = verb.flag(
      "--all", "Put every entry into the bundle, for import into another tensorcas cache.");
  const bool& overwrite = verb.flag("--overwrite", "Replace the file if it exists.");
  verb.parser().get_option("--unpacked")->needs("--name");
  verb.parser().get_option("--all")->excludes("--name");
  verb.action([&] {
    const Store store = verb.open_store();
    if (!name.empty()) {
      const cache::Standalone artifact = cache::load_standalone(store, name);
      unpacked ? write_unpacked(artifact, path)
               : cache::write_blob(artifact.serialize(), path, overwrite);
      return print_standalone(verb, "exported", name);
    }
    Cache cache(store);
    const cache::Bundle bundle =
        export_bundle(cache, everything ? cache::BundleFor::kTensorcas : cache::BundleFor::kStock);
    cache::write_blob(bundle.serialize(), path, overwrite);
    print_bundle(verb, "exported", bundle);
  });
}

void add_cache_evict(Verb& group) {
  Verb& verb = add_cache_verb(group, "evict",
                              {"Shrink the cache to a size.",
                               "It removes the entries that have gone unused for longest.",
                               {"tensorcas cache my-cache evict --max-size 2GB"}});
  const auto& max_bytes = verb.argument<std::uint64_t>(
      "--max-size SIZE",
      "Keep at most this much, such as 500MB or 2GiB. With 0, remove every entry.");
  verb.expect_size("--max-size");
  const bool& dry_run = verb.dry_run_flag();
  verb.action([&] {
    const auto [entries, bytes, freed_bytes] = Cache(verb.open_store()).evict(max_bytes, dry_run);
    if (verb.wants_json())
      return print_json({{"dry_run", dry_run},
                         {"entries", entries},
                         {"bytes", bytes},
                         {"freed_bytes", freed_bytes}});
    fmt::print("{} {} entries of {}\n", dry_run ? "would evict" : "evicted", entries,
               format_size(bytes));
    if (dry_run || entries == 0) return;
    fmt::print("{}\n", freed_bytes > 0 ? "freed " + format_size(freed_bytes) + " of disk"
                                       : "run tensorcas gc to free their space");
  });
}

void add_cache_rm(Verb& group) {
  Verb& verb = add_cache_verb(group, "rm",
                              {"Remove a standalone artifact.",
                               "Run gc afterwards to free the space.",
                               {"tensorcas cache my-cache rm model"}});
  const auto& name = verb.argument("ARTIFACT", "The artifact's name, as ls shows it.");
  const bool& dry_run = verb.dry_run_flag();
  verb.action([&] {
    const Store store = verb.open_store();
    dry_run ? void(store.reader().resolve({cache::kStandalones, name}))
            : store.remove(name, cache::kStandalones);
    print_standalone(verb, dry_run ? "would remove" : "removed", name);
  });
}

}  // namespace

void add_cache_verbs(Verb& program) {
  Verb& group = program.add_store_verb(
      "cache", {"Look after the cache of torch.compile in a store.",
                "A store can hold what torch.compile has compiled, so that later processes need "
                "not compile it again. A bundle is a file of such entries, as "
                "torch.compiler.save_cache_artifacts makes it. A standalone artifact is one "
                "compiled graph, as torch._inductor.standalone_compile makes it.",
                {"tensorcas cache my-cache stats", "tensorcas cache evict --help"}});
  group.parser().require_subcommand(1);
  for (const auto add : {add_cache_stats, add_cache_ls, add_cache_why, add_cache_import,
                         add_cache_export, add_cache_evict, add_cache_rm})
    add(group);
}

}  // namespace tensorcas::cli
