#include "store/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <nlohmann/json.hpp>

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

void check_config(FileReader& file, const std::string& where) {
  std::string text(std::min<std::uint64_t>(file.size(), kMaxJsonSize), '\0');
  text.resize(file.read(0, std::as_writable_bytes(std::span(text))));
  Json config = parse(text);
  if (!config.is_object() || config["format"] != "tensorcas") {
    throw FormatError(fmt::format(
        "{} is not a tensorcas store: its file 'config' is another program's, or is damaged; "
        "choose a new or empty folder, or restore that file",
        where));
  }
  if (config["version"].is_number_integer() && config["version"] > kFormatVersion) {
    throw FormatError(
        fmt::format("{} has format version {}, and this build reads up to {}; upgrade tensorcas",
                    where, config["version"].dump(), kFormatVersion));
  }
  const Json expected = current_config();
  for (const auto& [key, value] : expected.items()) {
    if (config[key] != value) {
      throw FormatError(fmt::format("{} has {} {} in its file 'config', not {}; restore that file",
                                    where, key, quote(config[key].dump()), value.dump()));
    }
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

void open_or_create(Backend& backend, bool create) {
  const std::string where = quote(backend.location());
  if (const auto file = backend.open(kConfigFile)) return check_config(*file, where);

  const std::vector<std::string> names = contents(backend, where);
  if (names.empty()) {
    if (!create) throw NotFoundError("there is no store at " + where + "; check the path");
    backend.put_if_absent(kConfigFile, as_bytes(current_config().dump() + "\n"));
    restore_reserve(backend);
  }
  // Another process may have created the store since the first look.
  if (const auto file = backend.open(kConfigFile)) return check_config(*file, where);
  throw FormatError(fmt::format(
      "{} is not a tensorcas store: it holds {} but no file 'config'; choose a new or empty folder",
      where, names.empty() ? "something" : quote(*std::min_element(names.begin(), names.end()))));
}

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
