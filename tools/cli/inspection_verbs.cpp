// ls, show, repro, diff and stats, none of which changes the store.
#include <map>

#include "tensorcas/diff.h"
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

void add_ls(Verb& program) {
  Verb& verb = program.add_store_verb("ls", "List snapshots, oldest first", "checkpoints run1/");
  const auto& prefix = verb.option("prefix", "Only this run or folder");
  const auto& space = verb.traces_flag();
  verb.action([&] {
    const std::vector<NameRecord> records = verb.open_store().list(prefix, space);
    if (verb.wants_json()) {
      Json all = Json::array();
      for (const NameRecord& record : records) all.push_back(to_json(record));
      return print_json(all);
    }
    Rows rows = {{"NAME", "SAVED", "SIZE", "ADDED", "META"}};
    for (const NameRecord& record : records) {
      const Json meta = meta_of(record);
      rows.push_back({escape(record.name.text), format_time(record.saved_at_ns),
                      format_size(record.logical_bytes), format_size(record.stored_bytes),
                      meta.empty() ? "" : format_json(meta)});
    }
    print_table(rows, "llrrl");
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
      "show", "Show the tensors of a snapshot, or the ops of a trace", "checkpoints run1/step-100");
  const auto& name = verb.argument("name", "The snapshot or trace");
  const bool& as_dot = verb.flag("--dot", "Print a trace for Graphviz");
  const auto& space = verb.traces_flag();
  verb.action([&] {
    const Store store = verb.open_store();
    const bool is_trace = as_dot || space != kSnapshots ||
                          (!store.contains(name) && store.contains(name, capture::kTraces));
    is_trace ? show_trace(verb, store, name, as_dot) : show_snapshot(verb, store, name);
  });
}

void add_repro(Verb& program) {
  Verb& verb =
      program.add_store_verb("repro", "Shrink a failing trace to a script", "checkpoints nan out/");
  const auto& name = verb.argument("name", "The trace");
  const auto& folder = verb.argument("out", "The folder for repro.py and its tensors");
  const auto& failure = verb.option(
      "--failure", "By default an exception if the trace raised one, or else non-finite");
  verb.parser()
      .get_option("--failure")
      ->check(CLI::IsMember({"non-finite", "exception", "compiled", "device"}));
  const auto& against =
      verb.option("--against", "The backend or device to compare with: inductor, cuda");
  const auto& allowed =
      verb.option<std::vector<std::string>>("--allow", "Trust the ops of this namespace");
  verb.action([&] {
    verb.open_store().reader().resolve({capture::kTraces, name});
    std::vector<std::string> arguments = {
        verb.store_location(), name, folder, failure, against, verb.wants_json() ? "json" : "text"};
    arguments.insert(arguments.end(), allowed.begin(), allowed.end());
    verb.environment().exec_python("tensorcas.capture", std::move(arguments));  // It needs PyTorch.
  });
}

Json change_to_json(const ChangedTensor& change) {
  const auto side = [](const Layout& layout) {
    return Json{{"dtype", layout.dtype.name}, {"shape", layout.shape}};
  };
  Json json = {{"key", change.key}, {"before", side(change.before)}, {"after", side(change.after)}};
  if (!change.compared) return json;
  json["elements"] = change.elements;
  json["changed_elements"] = change.changed_elements;
  json["new_nans"] = change.new_nans;
  if (change.largest_difference) {  // JSON has no infinity.
    json["largest_difference"] =
        std::min(*change.largest_difference, std::numeric_limits<double>::max());
  }
  return json;
}

std::vector<std::string> change_to_row(const ChangedTensor& change) {
  const std::string before = describe(change.before);
  const std::string after = describe(change.after);
  std::vector<std::string> row = {"changed", format_key(change.key),
                                  before == after ? after : before + " -> " + after};
  if (!change.compared) return row;
  const double share = static_cast<double>(change.changed_elements) /
                       static_cast<double>(std::max<std::uint64_t>(change.elements, 1));
  row.push_back(fmt::format("{:.3g}%", 100 * share));
  row.push_back(change.largest_difference ? fmt::format("{:.3g}", *change.largest_difference) : "");
  row.push_back(change.new_nans > 0 ? std::to_string(change.new_nans) : "");
  return row;
}

void add_diff(Verb& program) {
  Verb& verb = program.add_store_verb("diff", "Compare the tensors of two snapshots",
                                      "checkpoints run1/step-100 run1/step-200");
  const auto& before = verb.argument("before", "One snapshot");
  const auto& after = verb.argument("after", "The other");
  verb.action([&] {
    const auto [added, removed, changed, unchanged] = diff(verb.open_store(), before, after);
    if (verb.wants_json()) {
      Json changes = Json::array();
      for (const ChangedTensor& change : changed) changes.push_back(change_to_json(change));
      return print_json(
          {{"added", added}, {"removed", removed}, {"changed", changes}, {"unchanged", unchanged}});
    }
    Rows rows = {{"", "KEY", "TENSOR", "ELEMENTS", "LARGEST DIFFERENCE", "NEW NANS"}};
    for (const KeyPath& key : added) rows.push_back({"added", format_key(key)});
    for (const KeyPath& key : removed) rows.push_back({"removed", format_key(key)});
    for (const ChangedTensor& change : changed) rows.push_back(change_to_row(change));
    if (rows.size() > 1) print_table(rows, "lllrrr");
    fmt::print("{} added, {} removed, {} changed, {} unchanged\n", added.size(), removed.size(),
               changed.size(), unchanged);
  });
}

void add_stats(Verb& program) {
  Verb& verb = program.add_store_verb("stats", "Show how much the store holds and takes",
                                      "checkpoints --per-snapshot");
  const bool& per_snapshot =
      verb.flag("--per-snapshot", "Also show what removing each snapshot would free");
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
                  {"packs", stats.packs}};
      if (per_snapshot) all["exclusive_bytes"] = exclusive;
      return print_json(all);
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
  });
}

}  // namespace

void add_inspection_verbs(Verb& program) {
  for (const auto add : {add_ls, add_show, add_repro, add_diff, add_stats}) add(program);
}

}  // namespace tensorcas::cli
