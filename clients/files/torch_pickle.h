#pragma once

// Translates the pickle of `torch.save` into the structure of a snapshot. Both of PyTorch's
// containers, the zip archive and the legacy file, hold the same kind of pickle. Nothing in it is
// executed.

#include <functional>

#include "clients/files/parsed_file.h"
#include "clients/pickle/document.h"

namespace tensorcas::files {

/// A storage, as a persistent id of `torch.save` describes it.
struct SavedStorage {
  std::string key;
  DType dtype;
  std::uint64_t size;
};

/// Calls `read`. If the pickle is beyond the reader, the file may still be whole: this then makes
/// it opaque, and returns false.
bool read_or_make_opaque(ParsedFile& parsed, const std::function<void()>& read);

/// Old files have numbers for keys.
std::string storage_key_in(pickle::Ref object);

/// Every storage that the pickle refers to, once, in the order of first use.
std::vector<SavedStorage> storages_in(const pickle::Document& document);

/// Fills in the tensors and the structure, or makes the file opaque. Its segments are those
/// of `storages`, in order.
void translate(pickle::Document& document, std::span<const SavedStorage> storages,
               ParsedFile& parsed);

}  // namespace tensorcas::files
