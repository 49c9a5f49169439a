#pragma once

// Writes any snapshot as a checkpoint file of another library, streaming its tensors. A function
// that writes one file returns its size. For a value that its format cannot hold, it throws a
// FormatError whose message begins with "it".

#include <map>

#include "clients/files/file.h"
#include "clients/files/objects.h"
#include "tensorcas/files.h"

namespace tensorcas::files {

using OnWritten = std::function<void(std::uint64_t bytes)>;

struct NamedTensor {
  std::string key{};
  std::size_t entry = 0;
  StoredTensor stored{};
};

/// The tensors in the order of saving, with nested keys joined by '.'. Any other value is an error.
std::vector<NamedTensor> named_tensors(Snapshot& snapshot, const pickle::Document& structure);
/// For each key that is left out, the key that has its tensor.
using TiedKeys = std::map<std::string, std::string>;
/// Keeps each tied weight under its first key.
TiedKeys drop_tied(std::vector<NamedTensor>& tensors, const std::vector<Entry>& entries);
/// The metadata lists `tied`, as that of safetensors' `save_model` does.
std::uint64_t write_safetensors(Reader& reader, std::span<const NamedTensor> named,
                                const File& file, const OnWritten& on_written,
                                const TiedKeys& tied = {});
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

struct ShardedModel {
  fs::path folder{};  ///< It exists.
  std::string stem = "model";
  std::uint64_t max_shard_size = 0;
  mode_t access = kAnyAccess;
  bool untie = false;
};
ExportResult write_sharded_model(Snapshot& snapshot, const pickle::Document& structure,
                                 const ShardedModel& model, const OnWritten& on_written);

}  // namespace tensorcas::files
