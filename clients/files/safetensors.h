#pragma once

#include <map>
#include <optional>

#include "clients/files/file.h"

namespace tensorcas::files {

/// From each key of a sharded model to its file. Nothing if the file is not such an index.
std::optional<std::map<std::string, std::string>> read_weight_map(const File& file);

}  // namespace tensorcas::files
