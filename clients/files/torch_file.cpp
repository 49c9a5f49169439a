// The two containers of `torch.save`.
#include <unordered_map>

#include "clients/files/objects.h"
#include "clients/files/torch_pickle.h"
#include "clients/files/zip.h"
#include "clients/pickle/reader.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

constexpr std::uint64_t kLargestPickle = std::uint64_t{1} << 30;

/// Nothing says where such a pickle ends, so this tries ever longer parts of the file.
pickle::Document read_pickle_at(const File& file, std::uint64_t& offset) {
  for (std::uint64_t size = 1 << 12;; size *= 8) {
    try {
      pickle::Document document =
          pickle::read(file.read(offset, std::min(size, file.size() - offset)));
      offset += document.size;
      return document;
    } catch (const pickle::EndsEarly&) {
      if (size >= file.size() - offset) throw CutOff();
      if (size >= kLargestPickle) throw LimitError("its pickle has more than 1 GiB");
    }
  }
}

/// Returns the offset of what follows the magic number.
std::uint64_t skip_magic(const File& file) {
  const Bytes head = file.read(0, std::min<std::uint64_t>(file.size(), 32));
  const std::size_t stop = text_of(head).find('.');
  if (stop == std::string_view::npos) throw CutOff();
  return stop + 1;
}

}  // namespace

ParsedFile read_torch_zip(ZipReader& zip, const std::string& folder) {
  std::unordered_map<std::string, Segment> parts;
  for (const auto& [name, entry] : zip.entries()) parts[name] = zip.locate(name);

  pickle::Document document;
  std::vector<SavedStorage> storages;
  ParsedFile parsed{.format = Format::kTorch, .inflated = zip.inflated()};
  const auto read = [&] {
    if (parts.at(folder + "data.pkl").size > kLargestPickle)
      throw LimitError("its pickle has more than 1 GiB");
    document = pickle::read(zip.read(folder + "data.pkl"));
    storages = storages_in(document);
  };
  if (!read_or_make_opaque(parsed, read)) return parsed;

  for (const SavedStorage& storage : storages) {
    const auto part = parts.find(folder + "data/" + storage.key);
    if (part == parts.end() || part->second.size < storage.size) {
      throw FormatError("it is damaged: the storage " + quote(storage.key) +
                        " is missing or short");
    }
    parsed.segments.emplace_back(part->second).dtype = storage.dtype;
  }
  translate(document, storages, parsed);
  if (parts.contains(folder + "constants.pkl")) {
    parsed.make_opaque("it is a TorchScript archive, for torch.jit.load");
  } else if (parts[folder + "byteorder"].size == 3 &&
             text_of(zip.read(folder + "byteorder")) == "big") {
    parsed.make_opaque("it was saved on a big-endian machine");
  }
  return parsed;
}

ParsedFile read_legacy_torch(const File& file) {
  std::uint64_t offset = skip_magic(file);
  pickle::Document document;
  pickle::Document keys;
  std::vector<SavedStorage> storages;
  ParsedFile parsed{Format::kTorch};
  const auto read = [&] {
    read_pickle_at(file, offset);  // The version.
    read_pickle_at(file, offset);  // The sizes of C's types.
    document = read_pickle_at(file, offset);
    keys = read_pickle_at(file, offset);
    storages = storages_in(document);
  };
  if (!read_or_make_opaque(parsed, read)) return parsed;

  // Each storage follows, in the order of the keys: a count of elements, and the elements.
  parsed.segments.resize(storages.size());
  std::unordered_map<std::string, std::size_t> unplaced;
  for (const SavedStorage& storage : storages) unplaced.emplace(storage.key, unplaced.size());
  for (const Ref key : elements_of(keys.root)) {
    const auto found = unplaced.extract(storage_key_in(key));
    const SavedStorage* storage = found ? &storages[found.mapped()] : nullptr;
    if (storage == nullptr ||
        number_at(file.read(offset, 8), 0, 8) != storage->size / storage->dtype.size) {
      throw FormatError("it is damaged: its storages are not those that its pickle describes");
    }
    parsed.segments[found.mapped()] = {offset + 8, storage->size, storage->dtype};
    offset += 8 + storage->size;
  }
  if (!unplaced.empty()) throw CutOff();
  translate(document, storages, parsed);
  return parsed;
}

}  // namespace tensorcas::files
