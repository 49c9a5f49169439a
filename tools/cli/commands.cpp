#include "tools/cli/commands.h"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

#include "tensorcas/display.h"
#include "tools/cli/output.h"

namespace tensorcas::cli {
namespace {

using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

/// In ASCII, so that no control character reaches a terminal.
std::string dump(const Json& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

void print(const Json& value) { fmt::print("{}\n", dump(value, 2)); }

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
  Json key = Json::array();
  for (const auto& part : entry.key)
    std::visit([&](const auto& each) { key.push_back(each); }, part);
  return {{"key", key},
          {"dtype", layout.dtype.name},
          {"shape", layout.shape},
          {"strides", layout.strides},
          {"device", entry.device},
          {"nbytes", layout.extent()},
          {"alias_group", entry.alias_group},
          {"address", entry.tensor.hex()}};
}

void print_tensors(const SnapshotInfo& info) {
  Rows rows = {{"KEY", "TENSOR", "DEVICE", "SIZE", "SHARES MEMORY WITH"}};
  std::map<std::uint32_t, std::string> first_of_group;
  for (std::size_t i = 0; i < info.entries.size(); ++i) {
    const Entry& entry = info.entries[i];
    const Layout& layout = info.tensors[i].layout;
    const std::string key = entry.key.empty() ? "(unnamed)" : escape(to_string(entry.key));
    const auto [first, is_first] = first_of_group.try_emplace(entry.alias_group, key);
    rows.push_back({key, describe(layout), escape(entry.device), format_size(layout.extent()),
                    is_first ? "" : first->second});
  }
  print_table(rows, "lllrl");
}

}  // namespace

void list(const Store& store, const std::string& prefix, Style style) {
  const std::vector<NameRecord> records = store.list(prefix);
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

void stats(const Store& store, Style style) {
  const StoreStats stats = store.stats();
  if (style == Style::kJson) {
    return print({{"snapshots", stats.snapshots},
                  {"logical_bytes", stats.logical_bytes},
                  {"unique_bytes", stats.unique_bytes},
                  {"stored_bytes", stats.stored_bytes},
                  {"chunks", stats.chunks},
                  {"packs", stats.packs}});
  }
  print_table({{"snapshots", std::to_string(stats.snapshots)},
               {"logical size", format_size(stats.logical_bytes)},
               {"after deduplication", format_size(stats.unique_bytes)},
               {"on disk", format_size(stats.stored_bytes)},
               {"chunks", std::to_string(stats.chunks)},
               {"packs", std::to_string(stats.packs)}},
              "lr");
}

}  // namespace tensorcas::cli
