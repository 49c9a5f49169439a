// ls, show and stats, none of which changes the store.
#include <map>
#include <set>

#include "tensorcas/fingerprint.h"
#include "tensorcas/trace.h"
#include "tools/cli/verb.h"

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
  return {{"key", entry.key},
          {"dtype", layout.dtype.name},
          {"shape", layout.shape},
          {"strides", layout.strides},
          {"device", entry.device},
          {"nbytes", layout.extent()},
          {"alias_group", entry.alias_group},
          {"address", entry.tensor.hex()}};
}

/// Null if the meta lacks the key.
Json meta_value(const NameRecord& record, const std::string& key) {
  return meta_of(record).value(key, Json());
}

void check_meta_keys(std::span<const NameRecord> records, std::span<const std::string> keys) {
  std::set<std::string> known;
  for (const NameRecord& record : keys.empty() ? records.first(0) : records) {
    const Json meta = meta_of(record);
    for (const auto& item : meta.items()) known.insert(item.key());
  }
  for (const std::string& key : keys) {
    if (records.empty() || known.contains(key)) continue;
    const std::string hint = suggest(key, {known.begin(), known.end()});
    throw NotFoundError("none of them has " + quote(key) + " in its meta" +
                        (hint.empty() ? "; ls without options shows what they have" : hint));
  }
}

/// Those without a value come last, in either direction.
void sort_by_meta(std::vector<NameRecord>& records, const std::string& key, bool is_reversed) {
  std::vector<std::pair<Json, NameRecord>> keyed;
  for (NameRecord& record : records) {
    Json value = meta_value(record, key);
    keyed.emplace_back(std::move(value), std::move(record));
  }
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    if (a.first.is_null() || b.first.is_null()) return !a.first.is_null();
    return is_reversed ? b.first < a.first : a.first < b.first;
  });
  for (std::size_t i = 0; i < keyed.size(); ++i) records[i] = std::move(keyed[i].second);
}

void print_listing(std::span<const NameRecord> records, std::span<const std::string> columns,
                   const std::set<std::string>& pinned) {
  Rows rows = {{"NAME", "SAVED", "SIZE", "ADDED"}};
  if (!pinned.empty()) rows.front().emplace_back("PINNED");
  for (const std::string& key : columns) rows.front().push_back(escape(key));
  if (columns.empty()) rows.front().emplace_back("META");
  for (const NameRecord& record : records) {
    rows.push_back({escape(record.name.text), format_time(record.saved_at_ns),
                    format_size(record.logical_bytes), format_size(record.stored_bytes)});
    if (!pinned.empty()) rows.back().emplace_back(pinned.contains(record.name.text) ? "yes" : "");
    const Json meta = meta_of(record);
    for (const std::string& key : columns) {
      const Json value = meta.value(key, Json());
      rows.back().push_back(value.is_null()           ? "-"
                            : value.is_string()       ? escape(value.get<std::string>())
                            : value.is_number_float() ? fmt::format("{:.6g}", value.get<double>())
                                                      : format_json(value));
    }
    if (columns.empty()) rows.back().push_back(meta.empty() ? "" : format_json(meta));
  }
  print_table(rows, std::string(pinned.empty() ? "llrr" : "llrrl") +
                        (columns.empty() ? "l" : std::string(columns.size(), 'r')));
}

void add_ls(Verb& program) {
  Verb& verb = program.add_store_verb(
      "ls",
      {"List the snapshots, oldest first.",
       "SIZE is the size of a snapshot's tensors, and ADDED is how much the store grew when it was "
       "saved. META holds the values that were saved with it as meta, such as its loss.",
       {"tensorcas ls checkpoints",
        "tensorcas ls checkpoints run1/ --meta step,loss --sort loss"}});
  const auto& prefix = verb.option(
      "PREFIX",
      "List only this run or folder. The prefix run1 covers run1/step-5, but not run10/step-5.");
  const auto& chosen = verb.option<std::vector<std::string>>(
      "--meta KEYS", "Show these keys of the meta as columns. Put commas between them.");
  verb.parser().get_option("--meta")->delimiter(',')->allow_extra_args(false);
  const auto& order = verb.option<std::optional<std::string>>(
      "--sort KEY", "Sort by this key of the meta, lowest value first.");
  const bool& is_reversed =
      verb.flag("-r,--reverse", "Put the highest value, or the newest snapshot, first.");
  const auto& space = verb.traces_flag();
  verb.action([&] {
    const Store store = verb.open_store();
    std::vector<NameRecord> records = store.list(prefix, space);
    if (records.empty()) note_no_match(store, prefix, space);
    std::vector<std::string> columns = chosen;
    if (order && std::ranges::count(columns, *order) == 0) columns.push_back(*order);
    check_meta_keys(records, columns);
    if (order) sort_by_meta(records, *order, is_reversed);
    if (!order && is_reversed) std::ranges::reverse(records);
    std::set<std::string> pinned;
    for (const NameRecord& pin : store.list(prefix, kPins)) {
      if (space == kSnapshots && covers(prefix, pin.name.text)) pinned.insert(pin.name.text);
    }
    if (!verb.wants_json()) return print_listing(records, columns, pinned);
    Json all = Json::array();
    for (const NameRecord& record : records) {
      all.push_back(to_json(record));
      all.back()["pinned"] = pinned.contains(record.name.text);
    }
    print_json(all);
  });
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

void show_snapshot(const Verb& verb, const Store& store, const std::string& name) {
  const SnapshotInfo info = store.info(name);
  if (verb.wants_json()) {
    Json whole = to_json(info.record);
    Json& tensors = whole["tensors"] = Json::array();
    for (std::size_t i = 0; i < info.entries.size(); ++i) {
      tensors.push_back(to_json(info.entries[i], info.tensors[i].layout));
    }
    return print_json(whole);
  }
  print_table({{"name", escape(name)},
               {"address", info.record.address.hex()},
               {"saved", format_time(info.record.saved_at_ns)},
               {"size", format_size(info.record.logical_bytes)},
               {"added", format_size(info.record.stored_bytes)},
               {"meta", format_json(meta_of(info.record))},
               {}},
              "ll");
  print_tensors(info);
}

void show_trace(const Verb& verb, const Store& store, const std::string& name, bool as_dot) {
  const capture::Trace trace = capture::load(store, name);
  if (!verb.wants_json()) return fmt::print("{}", as_dot ? trace.dot() : trace.text());
  Json ops = Json::array();
  for (const capture::Op& op : trace.ops) {
    const auto& [index, node, is_backward, module, source] = op.origin;
    ops.push_back({{"name", op.name},
                   {"reads", op.reads()},
                   {"results", op.tensor_results()},
                   {"node", node},
                   {"is_backward", is_backward},
                   {"module", module},
                   {"source", source}});
  }
  print_json({{"name", name},
              {"graph", trace.graph_address().hex()},
              {"notes", trace.notes},
              {"ops", ops}});
}

void add_show(Verb& program) {
  Verb& verb = program.add_store_verb(
      "show", {"Show the tensors of a snapshot, or the ops of a trace.",
               "For each tensor it prints the key, the dtype, the shape, the device from which it "
               "was saved, and the tensor with which it shares memory, if there is one.",
               {"tensorcas show checkpoints run1/step-100",
                "tensorcas show checkpoints bad-step --dot | dot -Tsvg > graph.svg"}});
  const auto& name = verb.argument("NAME", "The snapshot or the trace.");
  const bool& as_dot = verb.flag("--dot", "Print a trace as a graph for Graphviz.");
  const auto& space = verb.traces_flag();
  verb.parser().get_option("--fingerprints")->group("");  // The help leaves it out.
  verb.action([&] {
    const Store store = verb.open_store();
    if (space == capture::kFingerprints)
      throw InvalidArgumentError("a fingerprint holds only digests; diverge compares two of them");
    const bool is_trace = as_dot || space != kSnapshots ||
                          (!store.contains(name) && store.contains(name, capture::kTraces));
    is_trace ? show_trace(verb, store, name, as_dot) : show_snapshot(verb, store, name);
  });
}

void add_stats(Verb& program) {
  Verb& verb = program.add_store_verb(
      "stats",
      {"Show how much the store holds, and how much space it takes.",
       "The logical size is that of all the snapshots' tensors added up. The size after "
       "deduplication counts equal data once. Packs are the files that hold that data, compressed, "
       "in pieces called chunks. The size on disk includes every other file of the store too.",
       {"tensorcas stats checkpoints --per-snapshot"}});
  const bool& per_snapshot = verb.flag(
      "--per-snapshot", "Also show how much the removal of each snapshot would free at least.");
  verb.action([&] {
    const Store store = verb.open_store();
    const StoreStats stats = store.stats();
    const auto exclusive =
        per_snapshot ? store.exclusive_bytes() : std::map<std::string, std::uint64_t>();
    if (verb.wants_json()) {
      Json all = {{"snapshots", stats.snapshots},
                  {"logical_bytes", stats.logical_bytes},
                  {"unique_bytes", stats.unique_bytes},
                  {"stored_bytes", stats.stored_bytes},
                  {"chunks", stats.chunks},
                  {"packs", stats.packs},
                  {"disk_bytes", stats.disk_bytes},
                  {"files", stats.files}};
      if (per_snapshot) all["exclusive_bytes"] = exclusive;
      return print_json(all);
    }
    print_table({{"snapshots", std::to_string(stats.snapshots)},
                 {"logical size", format_size(stats.logical_bytes)},
                 {"after deduplication", format_size(stats.unique_bytes)},
                 {"in packs", format_size(stats.stored_bytes)},
                 {"on disk", format_size(stats.disk_bytes)},
                 {"files", std::to_string(stats.files)},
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
  });
}

}  // namespace

void add_inspection_verbs(Verb& program) {
  for (const auto add : {add_ls, add_show, add_stats}) add(program);
}

}  // namespace tensorcas::cli
