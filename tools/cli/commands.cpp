#include "tools/cli/commands.h"

#include <fmt/core.h>

#include <map>
#include <set>

#include "tensorcas/display.h"
#include "tensorcas/trace.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"

namespace tensorcas::cli {
namespace {

Json meta_of(const NameRecord& record) { return Json::parse(record.meta); }

Json to_json(const NameRecord& record) {
  return {{"name", record.name.text},
          {"address", record.address.hex()},
          {"saved_at", format_time(record.saved_at_ns)},
          {"logical_bytes", record.logical_bytes},
          {"stored_bytes", record.stored_bytes},
          {"meta", meta_of(record)}};
}

Json to_json(const Entry& entry, const Layout& layout) {
  return {{"key", key_to_json(entry.key)},
          {"dtype", layout.dtype.name},
          {"shape", layout.shape},
          {"strides", layout.strides},
          {"device", entry.device},
          {"nbytes", layout.extent()},
          {"alias_group", entry.alias_group},
          {"address", entry.tensor.hex()}};
}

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

void print_tensors(const SnapshotInfo& info) {
  Rows rows = {{"KEY", "TENSOR", "DEVICE", "SIZE", "SHARES MEMORY WITH"}};
  std::map<std::uint32_t, std::string> first_of_group;
  for (std::size_t i = 0; i < info.entries.size(); ++i) {
    const Entry& entry = info.entries[i];
    const Layout& layout = info.tensors[i].layout;
    const std::string key = format_key(entry.key);
    const auto [first, is_first] = first_of_group.try_emplace(entry.alias_group, key);
    rows.push_back({key, describe(layout), escape(entry.device), format_size(layout.extent()),
                    is_first ? "" : first->second});
  }
  print_table(rows, "lllrl");
}

}  // namespace

void list(const Store& store, const Name& prefix, Style style) {
  const std::vector<NameRecord> records = store.list(prefix.text, prefix.space);
  if (style == Style::kJson) {
    Json all = Json::array();
    for (const NameRecord& record : records) all.push_back(to_json(record));
    return print(all);
  }
  Rows rows = {{"NAME", "SAVED", "SIZE", "ADDED", "META"}};
  for (const NameRecord& record : records) {
    const Json meta = meta_of(record);
    rows.push_back({escape(record.name.text), format_time(record.saved_at_ns),
                    format_size(record.logical_bytes), format_size(record.stored_bytes),
                    meta.empty() ? "" : dump(meta, -1)});
  }
  print_table(rows, "llrrl");
}

void show(const Store& store, const std::string& name, Style style) {
  const SnapshotInfo info = store.info(name);
  if (style == Style::kJson) {
    Json whole = to_json(info.record);
    Json& tensors = whole["tensors"] = Json::array();
    for (std::size_t i = 0; i < info.entries.size(); ++i) {
      tensors.push_back(to_json(info.entries[i], info.tensors[i].layout));
    }
    return print(whole);
  }
  print_table({{"name", escape(name)},
               {"address", info.record.address.hex()},
               {"saved", format_time(info.record.saved_at_ns)},
               {"size", format_size(info.record.logical_bytes)},
               {"added", format_size(info.record.stored_bytes)},
               {"meta", dump(meta_of(info.record), -1)},
               {}},
              "ll");
  print_tensors(info);
}

void stats(const Store& store, bool per_snapshot, Style style) {
  const StoreStats stats = store.stats();
  const auto exclusive =
      per_snapshot ? store.exclusive_bytes() : std::map<std::string, std::uint64_t>();
  if (style == Style::kJson) {
    Json all = {{"snapshots", stats.snapshots},
                {"logical_bytes", stats.logical_bytes},
                {"unique_bytes", stats.unique_bytes},
                {"stored_bytes", stats.stored_bytes},
                {"chunks", stats.chunks},
                {"packs", stats.packs}};
    if (per_snapshot) all["exclusive_bytes"] = exclusive;
    return print(all);
  }
  print_table({{"snapshots", std::to_string(stats.snapshots)},
               {"logical size", format_size(stats.logical_bytes)},
               {"after deduplication", format_size(stats.unique_bytes)},
               {"on disk", format_size(stats.stored_bytes)},
               {"chunks", std::to_string(stats.chunks)},
               {"packs", std::to_string(stats.packs)}},
              "lr");
  if (!per_snapshot) return;
  Rows rows = {{}, {"NAME", "SIZE", "REMOVING IT FREES"}};
  for (const NameRecord& record : store.list()) {
    const auto own = exclusive.find(record.name.text);
    if (own == exclusive.end()) continue;
    rows.push_back(
        {escape(record.name.text), format_size(record.logical_bytes), format_size(own->second)});
  }
  print_table(rows, "lrr");
}

void remove(const Store& store, const std::vector<std::string>& names, const RemoveOptions& options,
            Style style) {
  const auto& [space, recursive, dry_run] = options;
  std::vector<std::string> removed;
  std::set<std::string> seen;
  const auto take = [&](const std::string& name) {
    if (seen.insert(name).second) removed.push_back(name);
  };
  for (const std::string& given : names) {
    const std::string name = recursive ? without_slash(given) : given;
    if (name.empty()) throw InvalidArgumentError("a name is empty, so nothing was removed");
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
  if (!dry_run) {
    for (const std::string& name : removed) {
      if (store.contains(name, space))
        store.remove(name, space);  // It may have gone with a folder.
    }
  }
  if (style == Style::kJson) return print({{"dry_run", dry_run}, {"removed", removed}});
  print_removed(removed, dry_run);
  for (const std::string& name : names) {
    if (recursive || store.list(name + '/', space).empty()) continue;
    fmt::print("The names under {} stay; rm -r removes them.\n", quote(name + '/'));
  }
}

void prune(const Store& store, const std::string& prefix, const PruneOptions& options,
           Style style) {
  const auto [kept, removed] = store.prune(prefix, options);
  if (style == Style::kJson) {
    return print({{"dry_run", options.dry_run}, {"kept", kept}, {"removed", removed}});
  }
  for (const std::string& name : kept) {
    fmt::print("{} {}\n", options.dry_run ? "would keep" : "kept", escape(name));
  }
  print_removed(removed, options.dry_run);
}

void check_prefix(const Store& store, const Name& prefix) {
  if (prefix.text.empty() || !store.list(prefix.text, prefix.space).empty() ||
      store.contains(without_slash(prefix.text), prefix.space)) {
    return;
  }
  throw NotFoundError(fmt::format("nothing in the store {} belongs to {}; ls lists them",
                                  quote(store.location()), quote(prefix.text)));
}

void push(const Store& store, const Store& target, PushOptions options, Style style) {
  const PushResult result = [&] {
    ProgressLine progress;
    options.hooks = progress.hooks();
    return store.push(target, options);
  }();
  if (style == Style::kJson)
    return print({{"names", result.names}, {"sent_bytes", result.sent_bytes}});
  for (const std::string& name : result.names) fmt::print("pushed {}\n", escape(name));
  fmt::print("sent {}\n", format_size(result.sent_bytes));
  if (options.space == kSnapshots && !store.list(options.prefix, capture::kTraces).empty()) {
    fmt::print("Traces were left out; push --traces sends them.\n");
  }
}

void gc(const Store& store, GcOptions options, Style style) {
  const bool dry_run = options.dry_run;
  const GcResult result = [&] {
    ProgressLine progress;
    options.hooks = progress.hooks();
    return store.gc(options);
  }();
  if (style == Style::kJson) {
    return print({{"dry_run", dry_run},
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
}

}  // namespace tensorcas::cli
