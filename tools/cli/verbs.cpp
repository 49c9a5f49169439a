#include "tools/cli/verbs.h"

#include <filesystem>

#include "support/text.h"
#include "tensorcas/display.h"

namespace tensorcas::cli {

void Verbs::add_store_argument(CLI::App& verb) {
  verb.add_option("store", location_, "The store's folder or URL")->required();
}

void Verbs::add_json_flag(CLI::App& verb) { verb.add_flag("--json", json_, "Print JSON"); }

void Verbs::add_dry_run_flag(CLI::App& verb) {
  verb.add_flag("-n,--dry-run", dry_run_, "Only say what would happen");
}

Store Verbs::open_store_for_import() const {
  std::error_code error;
  if (!std::filesystem::exists(path_, error) && !error) {
    throw IoError(ENOENT, "cannot import " + quote(path_) + ": it does not exist; check the path");
  }
  return host_.open(location_, /*create=*/!error);
}

std::string Verbs::name_for_import() const {
  if (!name_.empty()) return name_;
  const std::filesystem::path normal = std::filesystem::absolute(path_).lexically_normal();
  return escape_for_name(
      (normal.has_filename() ? normal : normal.parent_path()).filename().native());
}

}  // namespace tensorcas::cli
