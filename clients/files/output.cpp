#include "clients/files/output.h"

#include <cstdio>

#include "clients/files/replacing.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

[[noreturn]] void refuse_existing(const fs::path& target) {
  throw IoError(EEXIST,
                quote(target.native()) + " exists; choose another path, or " + kHowToOverwrite);
}

/// Returns the folder that the target lies in, which then exists.
fs::path prepare_target(const fs::path& target, bool is_folder, bool overwrite) {
  std::error_code error;
  const bool is_folder_now = fs::is_directory(fs::symlink_status(target, error));
  if (is_taken(target) && is_folder_now != is_folder) {
    throw IoError(is_folder ? ENOTDIR : EISDIR,
                  quote(target.native()) + (is_folder ? " is not a folder" : " is a folder") +
                      "; name the " + (is_folder ? "folder" : "file") + " to write");
  }
  if (is_taken(target) && !overwrite && !(is_folder && fs::is_empty(target, error)))
    refuse_existing(target);
  fs::create_directories(target.parent_path(), error);
  return target.parent_path();
}

}  // namespace

Output::Output(const fs::path& target, bool is_folder, bool overwrite)
    : target_(target),
      is_folder_(is_folder),
      overwrite_(overwrite),
      workshop_(prepare_target(target, is_folder, overwrite)) {}

void Output::publish() {
  const fs::path built = draft();
  if (is_folder_) {
    sync_folder(built);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(built)) {
      if (entry.is_directory()) sync_folder(entry);
    }
  }
  workshop_.check_intact();
  std::error_code error;
  if (is_folder_ && overwrite_ && is_taken(target_) && !fs::is_empty(target_, error))
    return merge_folder(built, target_, workshop_.replaced());

  restrict_access(built, access_for_replacing(target_));
  // A plain rename replaces a file or an empty folder, and no other.
  const bool moved = is_folder_ || overwrite_ ? rename(built.c_str(), target_.c_str()) == 0
                                              : rename_to_new(built, target_);
  if (!moved && !overwrite_ && (errno == EEXIST || errno == ENOTEMPTY)) refuse_existing(target_);
  if (!moved) throw_errno("create or replace", target_);
  sync_folder(target_.parent_path());
}

}  // namespace tensorcas::files
