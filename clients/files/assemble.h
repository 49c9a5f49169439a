#pragma once

// A trainer's checkpoint is a folder of a few large files and many small ones. The tensors of the
// large ones can go from memory into snapshots, without ever being files. assemble_folder() then
// adds the small ones, and makes of all that what an import of the folder would have made. An
// export writes each of those saved members in the format that its path asks for.

#include "clients/files/recipe.h"

namespace tensorcas::files {

struct FolderParts {
  /// Where the folder is or was. It is read only if there are no members, to find the weights.
  std::string folder{};
  mode_t access = kAnyAccess;
  /// For each path within the folder, the file that has its bytes now.
  std::map<std::string, std::string> files{};
  /// For each path within the folder, a committed snapshot whose name lies below the folder's.
  std::map<std::string, std::string> members{};
  /// The paths of the members that stand for a folder of torch.distributed.checkpoint.
  std::vector<std::string> distributed{};
  std::string meta = "{}";
};

/// Sets the name, and in the same commit removes the members of the folder that it named before.
Address assemble_folder(const Store& store, const std::string& name, const FolderParts& parts);

/// For the path of each member that was saved rather than imported, the name of its snapshot.
std::map<std::string, std::string> saved_members(const Store& store, const std::string& name,
                                                 const Recipe& recipe);

}  // namespace tensorcas::files
