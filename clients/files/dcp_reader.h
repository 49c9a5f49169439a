#pragma once

// Finds the state dict in the files that torch.distributed.checkpoint writes, whether they lie in a
// folder or in an archive. A tensor that several ranks saved is one FileTensor with shards.

#include <functional>

#include "clients/files/parsed_file.h"

namespace tensorcas::files {

inline constexpr const char* kDcpMetadata = ".metadata";

/// Opens a file of the checkpoint by its relative path. Nothing if there is none.
using OpenDcpFile = std::function<std::optional<File>(const std::string& path)>;

/// The result is opaque if a file is missing, or is beyond this reader. Throws if one is damaged.
ParsedFiles read_dcp(const OpenDcpFile& open);

}  // namespace tensorcas::files
