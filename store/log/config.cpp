#include "store/log/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "store/backend/latency.h"
#include "store/backend/reserve.h"
#include "store/log/log_files.h"
#include "store/log/summary_files.h"
#include "support/json.h"
#include "support/text.h"
#include "support/unless_damaged.h"
#include "support/wire.h"
#include "tensorcas/address.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

Json config_of(int version) {
  return {{"format", "tensorcas"},
          {"version", version},
          {"hash", "blake3"},
          {"chunk_size", kChunkSize}};
}

Bytes bytes_of_config(const Json& config) { return copy_of(bytes_of(config.dump() + "\n")); }

Bytes new_config(const Backend& backend, int version) {
  Json config = config_of(version);
  if (backend.is_remote()) config["id"] = to_hex(random_id());
  return bytes_of_config(config);
}

void write_canaries(Backend& backend) {
  if (backend.is_remote()) return;
  for (const char* name : kCanaryFiles)
    backend.put(name,
                bytes_of("If this file goes, tensorcas knows that old files are purged here.\n"));
}

Json read_config(FileReader& file) {
  std::string text(std::min<std::uint64_t>(file.size(), kMaxJsonSize), '\0');
  text.resize(file.read(0, std::as_writable_bytes(std::span(text))));
  return parse_small_json(text);
}

/// What is wrong with it, if anything. Throws FormatError for a newer version.
std::optional<std::string> config_problem(Json config, const std::string& where) {
  if (!config.is_object() || config["format"] != "tensorcas") {
    return fmt::format(
        "{} is not a tensorcas store: its file 'config' is another program's, or is damaged; "
        "choose a new or empty folder, or restore that file",
        where);
  }
  if (config["version"].is_number_integer() && config["version"] > kFormatVersion) {
    throw FormatError(
        fmt::format("{} has format version {}, and this build reads up to {}; upgrade tensorcas, "
                    "or if no later one wrote it, restore its file 'config'",
                    where, config["version"].dump(), kFormatVersion));
  }
  const Json expected = config_of(config["version"] == 1 ? 1 : kFormatVersion);
  for (const auto& [key, value] : expected.items()) {
    if (config[key] != value) {
      return fmt::format("{} has {} {} in its file 'config', not {}; restore that file", where, key,
                         quote(config[key].dump()), value.dump());
    }
  }
  return std::nullopt;
}

/// A record that this version can read shows that the folder is a store, and of which format.
bool has_log(Backend& backend) {
  return unless_damaged([&] { return read_record(backend, 1).has_value(); }).value_or(false) ||
         read_summary_after(backend, 0);
}

std::vector<std::string> contents(Backend& backend, const std::string& where, const char* advice) {
  try {
    std::vector<std::string> names = backend.list("");
    std::erase(names, "lost+found");
    for (const char* canary : kCanaryFiles)
      std::erase(names, canary);  // They come before the config.
    return names;
  } catch (const IoError& error) {
    if (error.code() != ENOTDIR) throw;
    throw FormatError(where + " is a file, and a store is a folder; " + advice);
  }
}

/// Whoever gives such a path most likely means a run of the outer store. A store of its own there
/// would be missing from the outer one's listings and backups.
void refuse_inside_a_store(const Backend& backend) {
  const std::filesystem::path folder = backend.location();
  if (backend.is_remote() || !folder.is_absolute()) return;
  for (std::filesystem::path outer = folder; outer.has_relative_path();) {
    outer = outer.parent_path();
    if (std::error_code error; !std::filesystem::exists(outer / kConfigFile, error)) continue;
    const auto read_outer_config = [&] {
      const auto file = local_backend(outer)->open(kConfigFile);
      return file ? read_config(*file) : Json();
    };
    Json config = unless_unreadable(read_outer_config).value_or(Json());
    if (!config.is_object() || config["format"] != "tensorcas") continue;
    throw FormatError(fmt::format(
        "{} is not a store, but lies inside the store {}; use that store, with {} as a name "
        "within it, or choose a folder outside it",
        quote(folder.native()), quote(outer.native()),
        quote(folder.lexically_relative(outer).native())));
  }
}

}  // namespace

Config open_or_create(Backend& backend, bool create) {
  const std::string where = quote(backend.location());
  const char* advice =
      create ? "choose a new or empty folder, and import existing checkpoints into that"
             : "check the path, or import existing checkpoints into a store first";
  auto file = backend.open(kConfigFile);
  std::vector<std::string> names;
  if (!file) {
    names = contents(backend, where, advice);
    if (names.empty()) {
      refuse_inside_a_store(backend);
      if (!create) throw NotFoundError("there is no store at " + where + "; check the path");
      write_canaries(backend);
      backend.put_if_absent(kConfigFile, new_config(backend, kFormatVersion));
      restore_reserve(backend);
    }
    // Another process may have made it since the first look.
    const bool exists = names.empty() || std::ranges::count(names, kConfigFile) != 0;
    file = exists ? open_eventually(backend, kConfigFile) : backend.open(kConfigFile);
  }
  if (file && file->size() == 0) {  // It may be in the middle of that.
    eventually(backend.lag(),
               [&] { return !(file = backend.open(kConfigFile)) || file->size() > 0; });
  }
  Json config = file ? read_config(*file) : Json();
  const std::optional<std::string> problem =
      file ? config_problem(config, where)
           : fmt::format("{} is not a tensorcas store: it holds {} but no file 'config'; {}", where,
                         names.empty() ? "something" : quote(std::ranges::min(names)), advice);
  if (problem && !has_log(backend)) {
    if (!file) refuse_inside_a_store(backend);
    throw FormatError(*problem);
  }
  if (problem) return {};
  return {config["version"].get<int>(), backend.is_remote() ? config["id"].dump() : ""};
}

bool config_needs_repair(Backend& backend) {
  const auto file = backend.open(kConfigFile);
  return !file || config_problem(read_config(*file), quote(backend.location()));
}

void rewrite_config(Backend& backend, int version) {
  write_canaries(backend);  // Or a copy that lacks these files would now pass for a purged store.
  backend.put(kConfigFile, new_config(backend, version));
}

void upgrade_config(Backend& backend) {
  const auto file = backend.open(kConfigFile);
  Json config = file ? read_config(*file) : Json();
  if (!config.is_object() || config["version"] != 1) return;
  config["version"] = kFormatVersion;
  write_canaries(backend);
  backend.put(kConfigFile, bytes_of_config(config));
  restore_reserve(backend);
  backend.remove("reserve");  // Version 1 had one file for that.
}

bool is_purged(Backend& backend) {
  const auto exists = [&](const char* name) { return backend.open(name) != nullptr; };
  if (backend.is_remote() || std::ranges::any_of(kCanaryFiles, exists)) return false;
  const auto file = backend.open(kConfigFile);
  const Json config = file ? read_config(*file) : Json();
  // A store with an id was made at a URL, so a copy of it in a folder has never had canaries.
  return config.is_object() && config.value("version", Json()) == kFormatVersion &&
         !config.contains("id");
}

}  // namespace tensorcas
