#pragma once

// A recipe says how to put imported files together again, byte for byte. Each file is cut into
// segments, which hold its tensors and are shared with other snapshots, and the glue, which is all
// its other bytes. The recipe is a node that is attached to the import's snapshot. docs/format.md
// describes its encoding.

#include <map>
#include <optional>

#include "clients/files/parsed_file.h"
#include "tensorcas/store.h"

namespace tensorcas::files {

struct FileRecipe {
  struct StoredSegment {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::string label{};
    Address storage{};
    /// If this is set, the segment is only the part of the storage that starts there.
    std::optional<std::uint64_t> skip{};

    /// Whether they are the same bytes in the same place. Labels may differ between releases.
    friend bool operator==(const StoredSegment& a, const StoredSegment& b) {
      return a.offset == b.offset && a.size == b.size && a.storage == b.storage && a.skip == b.skip;
    }
  };

  std::string path{};  ///< Relative to the imported folder, or else the file's own name.
  Format format = Format::kPlain;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  bool is_executable = false;
  mode_t access = kAnyAccess;
  /// In order, and none is empty.
  std::vector<StoredSegment> segments{};
  /// A storage with all the bytes around the segments, end to end.
  Address glue{};
};

/// A range of a file that lies between its segments, and where its bytes are in the glue.
struct Gap {
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t in_glue;
};
std::vector<Gap> gaps_of(const FileRecipe& file);

/// Passes on the bytes of the file in order, in windows that are each filled by one read.
void rebuild(const FileRecipe& recipe, Reader& reader,
             const std::function<void(std::uint64_t offset, ByteSpan)>& consume);

struct Recipe {
  bool is_folder = false;
  std::vector<FileRecipe> files{};
  std::vector<std::string> folders{};
  /// The files and folders, at any depth, that are snapshots of their own, with their addresses.
  /// One that could not be imported has an address of zeros.
  std::map<std::string, Address> members{};
  /// For each of `folders`, and under "" for the folder itself.
  std::map<std::string, mode_t> folder_access{};
  /// The addresses of earlier snapshots of this name, whose files this one holds unchanged. The
  /// folder that they were members of can still be exported.
  std::vector<Address> replaces{};

  mode_t access_to_folder(const std::string& path) const;

  struct Losses {
    std::vector<std::string> gone{};
    std::vector<std::string> changed{};
  };
  /// The paths of what `other` can give back and this cannot.
  Losses losses_from(const Recipe& other) const;

  Node node() const;
  /// Nothing if the snapshot was not imported. No path of the result leaves its folder.
  static std::optional<Recipe> of(Snapshot& snapshot);
};

/// Opens the snapshot of this very name, where Store::open() may choose the weights within a
/// folder.
Snapshot open_exactly(const Store& store, const std::string& name);

/// Shells complete the name of a folder with a slash.
std::string without_spare_slash(const Store& store, const std::string& name);

/// The snapshot for a path within the folder that was imported as `name`.
std::string member_name(const std::string& name, const std::string& path);

}  // namespace tensorcas::files
