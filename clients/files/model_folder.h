#pragma once

#include <map>
#include <optional>
#include <set>

#include "clients/files/file.h"

namespace tensorcas::files {

/// A folder whose files belong together, and the weights that loading it gives.
struct ModelFolder {
  /// Without which the folder is refused. If there is no weight map, it has at most one.
  std::set<std::string> weight_files{};
  std::map<std::string, std::string> weight_map{};

  /// `names` are those of the files in it. Throws, naming the file, if its index is bad or a shard
  /// is missing.
  static std::optional<ModelFolder> in(const fs::path& folder, const std::set<std::string>& names);
};

}  // namespace tensorcas::files
