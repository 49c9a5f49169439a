#include "store/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <nlohmann/json.hpp>

#include "store/distance.h"
#include "store/log.h"
#include "store/meta.h"
#include "store/reserve.h"
#include "store/text.h"
#include "store/wire.h"
#include "tensorcas/address.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

using Json = nlohmann::json;

constexpr const char* kConfigFile = "config";
constexpr std::size_t kMaxJsonSize = std::size_t{64} << 10;
constexpr int kMaxJsonDepth = 64;

Json current_config() {
  return {{"format", "tensorcas"},
          {"version", kFormatVersion},
          {"hash", "blake3"},
          {"chunk_size", kChunkSize}};
}

/// Not an object if the text is malformed or nested too deeply.
Json parse(const std::string& text) {
  bool too_deep = false;
  const auto watch_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    too_deep = too_deep || depth > kMaxJsonDepth;
    return !too_deep;
  };
  Json value = Json::parse(text, watch_depth, /*allow_exceptions=*/false);
  return too_deep ? Json() : value;
}

Bytes config_bytes(const Backend& backend) {
  Json config = current_config();
  if (backend.is_remote()) config["id"] = to_hex(random_id());
  return WireWriter().raw(as_bytes(config.dump() + "\n")).take();
}

Json read_config(FileReader& file) {
  std::string text(std::min<std::uint64_t>(file.size(), kMaxJsonSize), '\0');
  text.resize(file.read(0, std::as_writable_bytes(std::span(text))));
  return parse(text);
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
  const Json expected = current_config();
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
  try {
    return read_record(backend, 1).has_value();
  } catch (const CorruptError&) {
    return false;
  }
}

std::vector<std::string> contents(Backend& backend, const std::string& where) {
  try {
    std::vector<std::string> names = backend.list("");
    std::erase(names, "lost+found");
    return names;
  } catch (const IoError& error) {
    if (error.code() != ENOTDIR) throw;
    throw FormatError(where + " is a file, and a store is a folder; choose a new or empty folder");
  }
}

}  // namespace

std::string open_or_create(Backend& backend, bool create) {
  const std::string where = quote(backend.location());
  auto file = backend.open(kConfigFile);
  std::vector<std::string> names;
  if (!file) {
    names = contents(backend, where);
    if (names.empty()) {
      if (!create) throw NotFoundError("there is no store at " + where + "; check the path");
      backend.put_if_absent(kConfigFile, config_bytes(backend));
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
           : fmt::format(
                 "{} is not a tensorcas store: it holds {} but no file 'config'; choose a "
                 "new or empty folder",
                 where, names.empty() ? "something" : quote(std::ranges::min(names)));
  if (problem && !has_log(backend)) throw FormatError(*problem);
  return backend.is_remote() && !problem ? config["id"].dump() : "";
}

bool config_needs_repair(Backend& backend) {
  const auto file = backend.open(kConfigFile);
  return !file || config_problem(read_config(*file), quote(backend.location()));
}

void rewrite_config(Backend& backend) { backend.put(kConfigFile, config_bytes(backend)); }

bool is_valid_meta(const std::string& meta) {
  return meta.size() <= kMaxJsonSize && parse(meta).is_object();
}

std::optional<double> meta_number(const std::string& meta, const std::string& key) {
  const Json object = parse(meta);
  const auto value = object.find(key);
  if (value == object.end()) return std::nullopt;
  return value->is_number() ? value->get<double>() : std::nan("");
}

void check_meta(const std::string& meta) {
  if (meta.size() > kMaxJsonSize) {
    throw LimitError(fmt::format(
        "meta takes {} bytes, and the limit is {}; put large values in the saved object instead",
        meta.size(), kMaxJsonSize));
  }
  if (!is_valid_meta(meta)) {
    throw InvalidArgumentError(fmt::format(
        "meta must be a JSON object nested at most {} deep, not {}", kMaxJsonDepth, quote(meta)));
  }
}

}  // namespace tensorcas
