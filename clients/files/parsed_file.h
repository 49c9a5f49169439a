#pragma once

// Finds the tensors in a checkpoint file, without executing anything in it or holding its tensors
// in memory. To add a format, write a read_*() function, and let reader_for() choose it.
//
// A damaged file throws FormatError or CorruptError. The message begins with "it", so that the
// caller can put the path before it.

#include <map>
#include <memory>
#include <optional>

#include "clients/files/file.h"
#include "tensorcas/address.h"
#include "tensorcas/tensor.h"

namespace tensorcas::files {

/// A range of a file that becomes one storage.
struct Segment {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  DType dtype{};
  /// Pairs it with a segment or a tensor of the parent.
  std::string label{};
  /// If so, the offset is in ParsedFile::inflated, and the file holds a compressed form.
  bool is_inflated = false;
  /// If this is set, the segment is no storage of its own, but lies `skip` bytes into that one.
  std::optional<Address> within{};
  std::uint64_t skip = 0;
  std::size_t file = 0;  ///< Among the paths of a ParsedFiles.
};

/// A tensor that lies in one of the segments, or in shards that each do.
struct FileTensor {
  struct Shard {
    Box box{};
    Layout layout{};
    std::size_t segment = 0;
  };

  KeyPath key{};
  Layout layout{};
  std::size_t segment = 0;
  std::string device = "cpu";
  /// Whether it has a class or attributes, which only the file's structure can give it.
  bool has_state = false;
  /// If there are any, they hold each element once, `layout` is row-major and `segment` is unused.
  std::vector<Shard> shards{};
};

/// Recipes store these numbers.
enum class Format : std::uint8_t { kPlain, kSafetensors, kTorch, kNumpy, kArchive };

struct ParsedFile {
  Format format = Format::kPlain;
  std::vector<Segment> segments{};
  std::vector<FileTensor> tensors{};
  /// The pickle of what surrounds the tensors. Empty for a plain dict of them.
  Bytes structure{};
  /// A temporary file with what was compressed, if anything was.
  std::shared_ptr<File> inflated{};
  std::string opaque_reason{};

  /// For a file that lies at this offset in another, where its tensors are to be under this key.
  void move_into(std::uint64_t offset, const KeyPath& key);
  /// Marks a file that can be exported but not loaded. A load will fail with this reason.
  void make_opaque(const std::string& reason);
};

/// A checkpoint that is spread over several files. Its segments are in the order of their files.
struct ParsedFiles {
  std::vector<std::string> paths{};
  ParsedFile parsed{};
};

/// Recognises a file by its content, and checks it as far as its format allows.
ParsedFile parse_file(const File& file);
/// Throws unless the segments lie apart within the file, and the tensors within their segments.
void check_bounds(const File& file, const ParsedFile& parsed);
bool has_checkpoint_name(const fs::path& path);
/// Whether parse_file() would find more than plain bytes. It reads only headers, or the start of a
/// compressed archive, and throws if they show a failed download.
bool may_be_checkpoint(const File& file);

ParsedFile read_safetensors(const File& file);
ParsedFile read_npy(const File& file);
ParsedFile read_legacy_torch(const File& file);

/// Reads the index of a sharded model, which maps each key to its file. Nothing if the file is JSON
/// of another kind.
std::optional<std::map<std::string, std::string>> read_weight_map(const File& file);

class ZipReader;
ParsedFile read_npz(ZipReader& zip);
ParsedFile read_torch_zip(ZipReader& zip, const std::string& folder);

/// One row for each dtype that some file format has a name for.
struct DTypeNames {
  const char* torch;
  std::uint32_t size;
  const char* safetensors;
  const char* storage_class;

  DType dtype() const { return {torch, size}; }
};
/// Null if no row has this name in that column.
const DTypeNames* find_dtype(const char* DTypeNames::*column, std::string_view name);

}  // namespace tensorcas::files
