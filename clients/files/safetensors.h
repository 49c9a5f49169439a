#pragma once

// Reads the index of a sharded model, such as model.safetensors.index.json. It is declared apart
// from model_folder.h so that all the JSON of this client is parsed in one file, under the same
// limits.

#include <map>
#include <optional>

#include "clients/files/file.h"

namespace tensorcas::files {

/// From each key of a sharded model to its file. Nothing if the file is not such an index.
std::optional<std::map<std::string, std::string>> read_weight_map(const File& file);

}  // namespace tensorcas::files
