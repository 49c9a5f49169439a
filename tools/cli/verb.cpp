#include "tools/cli/verb.h"

#include <filesystem>

#include "tensorcas/trace.h"

namespace tensorcas::cli {

Verb& Verb::add_verb(const std::string& name, const char* description, const std::string& footer) {
  return variable(Verb(*parser_.add_subcommand(name, description)->footer(footer), state_));
}

Verb& Verb::add_store_verb(const std::string& name, const char* description, const char* example) {
  Verb& verb = add_verb(name, description, "Example: tensorcas " + name + " " + example);
  verb.parser_.add_option("store", state_.store, "The store's folder or URL")->required();
  verb.add_json_flag();
  return verb;
}

const bool& Verb::flag(const char* name, const char* help) {
  bool& is_set = variable(false);
  parser_.add_flag(name, is_set, help);
  return is_set;
}

const std::string& Verb::traces_flag() {
  auto& space = variable<std::string>(kSnapshots);
  parser_.add_flag_callback(
      "--traces", [&] { space = capture::kTraces; }, "Traces, not snapshots");
  return space;
}

Store Verb::open_store(const std::string& location, bool create) const {
  const StoreOptions options{.create = create};
  return is_url(location) ? environment().open_url(location, options) : Store(location, options);
}

Store Verb::open_store_to_import(const std::string& path) const {
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) {
    throw IoError(ENOENT, "cannot import " + quote(path) + ": it does not exist; check the path");
  }
  return open_store(state_.store, /*create=*/!error);
}

std::string name_for_import(const std::string& name, const std::string& path) {
  if (!name.empty()) return name;
  const std::filesystem::path normal = std::filesystem::absolute(path).lexically_normal();
  return escape_for_name(
      (normal.has_filename() ? normal : normal.parent_path()).filename().native());
}

}  // namespace tensorcas::cli
