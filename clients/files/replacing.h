// Putting finished files where a user's files may be.
#pragma once

#include "clients/files/file.h"

namespace tensorcas::files {

/// As rename(), but it fails with EEXIST if the new name is taken. Returns whether it worked.
bool rename_to_new(const fs::path& from, const fs::path& to);

/// The most access that a file or folder may give when it takes the place of this one.
mode_t access_for_replacing(const fs::path& path);
/// Takes from the group and others whatever is not in `access`.
void restrict_access(const fs::path& path, mode_t access);

/// Moves what `draft` holds into the folder `target`. Files of the same names go to `replaced`, and
/// all other files and all folders stay as they are. An error leaves the target as it was. The old
/// files all leave before a new one arrives, so that not even a crash leaves a mix of the two.
void merge_folder(const fs::path& draft, const fs::path& target, const fs::path& replaced);

}  // namespace tensorcas::files
