#include "tools/cli/cache_verbs.h"

namespace tensorcas::cli {

CacheVerbs::CacheVerbs(CLI::App& app, const Host& host)
    : Verbs(host), group_(*app.add_subcommand("cache", "Look after the compile cache")) {
  add_store_argument(group_);
  add_json_flag(group_);
  group_.require_subcommand(1)->footer("Example: tensorcas cache STORE stats");
  add_reports();
  add_transfers();
  add_removals();
}

CLI::App& CacheVerbs::add(const char* name, const char* description, std::function<void()> action) {
  CLI::App& verb = *group_.add_subcommand(name, description)->callback(std::move(action));
  add_json_flag(verb);
  verb.footer(std::string("The store comes first: tensorcas cache STORE ") + name);
  return verb;
}

void CacheVerbs::add_reports() {
  add("stats", "Show entries, hits, misses and time saved",
      [this] { cache_stats(open_store(), style()); });

  CLI::App& ls = add("ls", "List entries, least recently used first",
                     [this] { cache_list(open_store(), name_, style()); });
  ls.add_option("cache", name_, "Only those of this cache, such as fx-graph");

  CLI::App& why = add("why", "Say why a key had missed before its entry was made",
                      [this] { cache_why(open_store(), name_, style()); });
  why.add_option("key", name_, "The start of a key; by default that of the last graph");
}

void CacheVerbs::add_transfers() {
  CLI::App& in = add("import", "Store a bundle or a standalone artifact of PyTorch's", [this] {
    cache_import(open_store_for_import(), path_, name_for_import(), style());
  });
  in.add_option("path", path_, "The file, or an unpacked artifact's folder")->required();
  in.add_option("--name", name_, "For a standalone artifact; by default the last part of the path");

  CLI::App& out = add("export", "Write a bundle for PyTorch, or a standalone artifact",
                      [this] { cache_export(open_store(), path_, export_, style()); });
  out.add_option("path", path_, "The file or folder to write")->required();
  CLI::Option* name = out.add_option("--name", export_.name, "The standalone artifact");
  out.add_flag("--unpacked", export_.unpacked, "Add its files to a folder")->needs(name);
  out.add_flag("--all", export_.everything, "Every entry, for another tensorcas cache")
      ->excludes(name);
  out.add_flag("--overwrite", export_.overwrite, "Replace a file");
}

void CacheVerbs::add_removals() {
  CLI::App& evict = add("evict", "Remove the least recently used entries",
                        [this] { cache_evict(open_store(), max_bytes_, dry_run_, style()); });
  evict.add_option("--max-size", max_bytes_, "What may stay, such as 2G; 0 for nothing")
      ->transform(CLI::AsSizeValue(false))
      ->required();
  add_dry_run_flag(evict);

  CLI::App& rm = add("rm", "Forget a standalone artifact",
                     [this] { cache_remove(open_store(), name_, dry_run_, style()); });
  rm.add_option("name", name_, "The artifact")->required();
  add_dry_run_flag(rm);
}

}  // namespace tensorcas::cli
