#pragma once

// Imports checkpoint files into a store, and exports them again byte for byte. The tensors in a
// file are stored like those of a save, so they are deduplicated and can be loaded. Nothing in a
// file is ever executed. docs/files.md lists the formats.

#include <optional>
#include <string>
#include <vector>

#include "tensorcas/store.h"

namespace tensorcas {

/// An import or an export has left something out, and has done all the rest. `Result` is
/// ImportResult or ExportResult.
template <class Result>
class IncompleteError : public Error {
 public:
  IncompleteError(const std::string& message, Result result)
      : Error(message), result_(std::move(result)) {}

  /// What was done, and what was not.
  const Result& result() const { return result_; }

 private:
  Result result_;
};

/// Calls a function that imports or exports, and returns its result in place of an IncompleteError.
/// It is for a caller that reports `failures` or `missing` itself.
template <class Function, class Result = std::invoke_result_t<Function>>
Result even_if_incomplete(const Function& function) {
  try {
    return function();
  } catch (const IncompleteError<Result>& error) {
    return error.result();
  }
}

struct ImportOptions {
  /// A snapshot to encode deltas against, such as the base model of a fine-tune. Without one, each
  /// checkpoint of a folder has the one before it.
  std::optional<std::string> parent{};
  /// Replace snapshots even if they hold files that this import does not.
  bool overwrite = false;
  Hooks hooks{};
};

struct ImportResult {
  struct Failure {
    std::string path{};
    std::string reason{};
  };
  /// The snapshots that were made. A folder's own comes last.
  std::vector<std::string> names{};
  /// What a folder holds that is not in the store. It is empty except in an IncompleteError.
  std::vector<Failure> failures{};
  std::uint64_t files = 0;
  std::uint64_t logical_bytes = 0;  ///< Of the files.
  std::uint64_t stored_bytes = 0;
};

/// Stores a file or a folder under `name`. Each checkpoint file and each
/// model folder within a folder becomes a snapshot of its own, named `name/relative path`.
///
/// A bad file, or a bad model folder with nothing else in it, is an error and changes nothing. If
/// only part of a folder is bad, the rest is stored and IncompleteError<ImportResult> is thrown.
ImportResult import_path(const Store& store, const std::string& path, const std::string& name,
                         const ImportOptions& options = {});

struct ExportOptions {
  /// Replace the files that the snapshot has too. A folder's other files stay.
  bool overwrite = false;
  Hooks hooks{};
  /// Convert only this part, such as "model". Nested keys are joined by '/' or '.'.
  std::optional<std::string> key{};
  /// Write a folder of safetensors shards of at most this size, with their index, as transformers
  /// does. A path that ends in '/' does so too, with shards of 5 GB, if nothing was imported.
  std::optional<std::uint64_t> max_shard_size{};
  /// In safetensors, write a tied weight under each of its keys, and not only under the first.
  bool untie = false;
  /// Of a folder that a trainer saved, leave out the files whose tensors came from memory.
  bool skip_saved_members = false;
};

struct ExportResult {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  /// The parts of an imported folder that failed then, or have been removed or replaced since. It
  /// is empty except in an IncompleteError.
  std::vector<std::string> missing{};
};

/// Writes what was imported, byte for byte, or a file or a folder within that. If `path` ends in
/// .safetensors, or in .pt, .pth, .bin or .ckpt, and the snapshot is not such a file already, it is
/// converted. Nothing appears until all of it is written, and an error leaves the target as it was.
/// The exception is a folder of which the store lacks a part: the rest is written, and
/// IncompleteError<ExportResult> is thrown.
ExportResult export_path(const Store& store, const std::string& name, const std::string& path,
                         const ExportOptions& options = {});

/// The paths of the files in an imported folder, or in a folder within one, at any depth and
/// sorted.
std::vector<std::string> list_files(const Store& store, const std::string& name);

/// Passes on the bytes of one of those files, in order and in pieces.
void read_file(const Store& store, const std::string& name, const std::string& path,
               const std::function<void(ByteSpan)>& consume);

/// What safetensors calls a dtype, such as "BF16". Nothing if it has no such dtype.
std::optional<std::string> safetensors_name_of(const DType& dtype);

}  // namespace tensorcas
