#pragma once

// Writes any snapshot as a checkpoint file of another library, streaming its tensors. Each function
// returns the size of the file. For a value that its format cannot hold, it throws a FormatError
// whose message begins with "it".

#include "clients/files/file.h"
#include "clients/files/objects.h"

namespace tensorcas::files {

using OnWritten = std::function<void(std::uint64_t bytes)>;

std::uint64_t write_safetensors(Snapshot& snapshot, const pickle::Document& structure,
                                const File& file, const OnWritten& on_written);
std::uint64_t write_torch(Snapshot& snapshot, pickle::Document structure, const File& file,
                          const OnWritten& on_written);

}  // namespace tensorcas::files
