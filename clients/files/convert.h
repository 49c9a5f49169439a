// Any snapshot as a file of another library. Each returns the file's size, and throws FormatError,
// with a message that begins "it", for what the format cannot hold.
#pragma once

#include "clients/files/file.h"
#include "clients/files/objects.h"

namespace tensorcas::files {

using Advance = std::function<void(std::uint64_t bytes)>;

std::uint64_t write_safetensors(Snapshot& snapshot, const pickle::Document& structure,
                                const File& file, const Advance& advance);
std::uint64_t write_torch(Snapshot& snapshot, pickle::Document structure, const File& file,
                          const Advance& advance);

}  // namespace tensorcas::files
