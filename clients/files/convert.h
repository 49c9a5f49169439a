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
/// The folder must exist.
std::uint64_t write_dcp(Snapshot& snapshot, const pickle::Document& structure,
                        const fs::path& folder, mode_t access, const OnWritten& on_written);

/// Writes a snapshot's structure, or any number of its parts, each as a file of `torch.save`.
class TorchWriter {
 public:
  explicit TorchWriter(Snapshot& snapshot);

  std::uint64_t write(Ref object, const File& file, const OnWritten& on_written);

 private:
  class Pickler;
  struct Place {
    const Region* region = nullptr;
    const Layout* layout = nullptr;
  };

  Snapshot& snapshot_;
  std::vector<Region> regions_;
  std::vector<Place> places_;  ///< One for each entry.
};

}  // namespace tensorcas::files
