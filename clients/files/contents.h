// What is in a file. The readers throw FormatError or CorruptError with a message that begins "it".
#pragma once

#include <memory>

#include "clients/files/file.h"
#include "tensorcas/tensor.h"

namespace tensorcas::files {

/// Bytes that become one storage.
struct Segment {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  DType dtype{};
  /// Pairs it with a segment or a tensor of the parent.
  std::string label{};
  /// If so, the offset is in Contents::inflated, and the file holds a compressed form.
  bool is_inflated = false;
};

struct FileTensor {
  KeyPath key{};
  Layout layout{};
  std::size_t segment = 0;
  std::string device = "cpu";
  /// Whether it has a class or attributes, which only the file's structure can give it.
  bool has_state = false;
};

enum class Format : std::uint8_t { kPlain, kSafetensors, kTorch, kNumpy };

struct Contents {
  Format format = Format::kPlain;
  std::vector<Segment> segments{};
  std::vector<FileTensor> tensors{};
  Bytes structure{};
  std::shared_ptr<File> inflated{};

  /// Keeps the segments, for a file that can be exported but not loaded.
  void make_opaque(const std::string& reason);
};

/// Recognises a file by its content, and checks it as far as its format allows.
Contents inspect(const File& file);
/// Whether inspect() would find more than plain bytes, or damage. It reads little.
bool may_be_checkpoint(const File& file);

Contents read_safetensors(const File& file);
Contents read_npy(const File& file);
Contents read_legacy_torch(const File& file);

class Zip;
Contents read_npz(Zip& zip);
Contents read_torch_zip(Zip& zip, const std::string& folder);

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
