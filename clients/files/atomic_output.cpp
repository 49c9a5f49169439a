#include "clients/files/atomic_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <set>
#include <vector>

#include "clients/files/model_folder.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

std::set<std::string> names_in_folder(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    names.insert(entry->path().filename());
  }
  throw_if_failed(error, "list", folder);
  return names;
}

bool is_real_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(fs::symlink_status(path, error));
}

/// As rename(), but it fails with EEXIST if the new name is taken. Returns whether it worked.
bool rename_to_new(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno != EINVAL && errno != ENOSYS) return false;
  // NFS, among others, knows only the plain kind.
  if (!is_taken(to)) return rename(from.c_str(), to.c_str()) == 0;
  errno = EEXIST;
  return false;
}

/// The most access that a file or folder may give when it takes the place of this one.
mode_t access_for_replacing(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return kAnyAccess;
  const mode_t access = status.st_mode & kAnyAccess;
  // Whoever could read the old file may run the new one.
  return S_ISDIR(status.st_mode) ? access : access | (access & (S_IRGRP | S_IROTH)) >> 2;
}

/// Takes from the group and others whatever is not in `access`.
void restrict_access(const fs::path& path, mode_t access) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) throw_errno("read the permissions of", path);
  const mode_t excess = status.st_mode & kAnyAccess & ~access;
  if (excess != 0 && chmod(path.c_str(), status.st_mode & ALLPERMS & ~excess) != 0)
    throw_errno("set the permissions of", path);
}

/// An old model.safetensors beside new shards is what transformers would load.
void check_no_rival_weights(const std::set<std::string>& arriving, const fs::path& target) {
  std::set<std::string> variants;
  for (const std::string& name : arriving) {
    if (const auto variant = model_variant_of(name)) variants.insert(*variant);
  }
  if (variants.empty()) return;
  for (const std::string& name : names_in_folder(target)) {
    const auto variant = model_variant_of(name);
    if (!variant || !variants.contains(*variant) || arriving.contains(name)) continue;
    throw IoError(EEXIST, quote((target / name).native()) +
                              " is not in the snapshot, and could be loaded in place of its "
                              "weights; move it away, or export to a new folder");
  }
}

/// Moves new files into a folder that is not empty. Files of the same names go to `replaced`, and
/// all others stay. An error leaves the target as it was. The old files all leave before a new one
/// arrives, so that not even a crash leaves a mix of the two.
class FolderMerge {
 public:
  explicit FolderMerge(fs::path replaced) : replaced_(std::move(replaced)) {}

  /// Changes only the new files. A folder that exists keeps its permissions, so what the new
  /// folders withhold is taken from the things that arrive in it.
  void plan(const fs::path& source, const fs::path& target, mode_t access) {
    access &= reaching_into(access_to(source));
    folders_.push_back(target);
    const std::set<std::string> names = names_in_folder(source);
    check_no_rival_weights(names, target);
    for (const std::string& name : names) {
      const fs::path from = source / name;
      const fs::path to = target / name;
      if (is_taken(to)) {
        if (is_real_folder(from) != is_real_folder(to)) refuse_other_kind(to);
        if (is_real_folder(to)) {
          plan(from, to, access);
          continue;
        }
        leaving_.push_back({to, replaced_ / std::to_string(leaving_.size())});
      }
      restrict_access(from, access & access_for_replacing(to));
      arriving_.push_back({from, to});
    }
  }

  void run() {
    if (mkdir(replaced_.c_str(), S_IRWXU) != 0) throw_errno("create the folder", replaced_);
    try {
      for (const Move& each : leaving_) {
        if (rename(each.from.c_str(), each.to.c_str()) != 0) throw_errno("replace", each.from);
        done_.push_back(&each);
        // A folder may have taken the file's name since the plan was made.
        if (is_real_folder(each.to)) refuse_other_kind(each.from);
      }
      for (const fs::path& folder : folders_) sync_folder(folder);
      for (const Move& each : arriving_) {
        if (!rename_to_new(each.from, each.to)) throw_errno("create", each.to);
        done_.push_back(&each);
      }
      for (const fs::path& folder : folders_) sync_folder(folder);
    } catch (const IoError& error) {
      if (undo()) throw;
      throw IoError(error.code(), std::string(error.what()) +
                                      "; the target could not be put back as it was, and now "
                                      "lacks files, so export again");
    }
  }

 private:
  struct Move {
    fs::path from;
    fs::path to;
  };

  [[noreturn]] static void refuse_other_kind(const fs::path& path) {
    throw IoError(EEXIST, quote(path.native()) +
                              " is a folder in only one of the snapshot and the target; move it "
                              "away, or export to a new folder");
  }

  bool undo() {
    while (!done_.empty() && rename_to_new(done_.back()->to, done_.back()->from)) done_.pop_back();
    return done_.empty();
  }

  fs::path replaced_;
  std::vector<fs::path> folders_;
  std::vector<Move> leaving_;
  std::vector<Move> arriving_;
  std::vector<const Move*> done_;
};

[[noreturn]] void refuse_existing(const fs::path& target) {
  throw IoError(EEXIST,
                quote(target.native()) + " exists; choose another path, or " + kHowToOverwrite);
}

/// Whether it is a folder that no other can take the place of: a mount point, such as a
/// container's volume, or one in a folder that this user may not write to.
bool is_fixed_folder(const fs::path& path) {
  struct statx status {};
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_TYPE, &status) != 0 ||
      !S_ISDIR(status.stx_mode)) {
    return false;
  }
  return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ||
         access(path.parent_path().c_str(), W_OK) != 0;
}

/// Returns the folder in which to build the output, which then exists.
fs::path prepare_target(const fs::path& target, bool is_folder, bool overwrite) {
  std::error_code error;
  if (is_taken(target) && is_real_folder(target) != is_folder) {
    throw IoError(is_folder ? ENOTDIR : EISDIR,
                  quote(target.native()) + (is_folder ? " is not a folder" : " is a folder") +
                      "; name the " + (is_folder ? "folder" : "file") + " to write");
  }
  // As root, a rename would replace even /dev/null.
  if (fs::is_other(target, error)) {
    throw IoError(EINVAL, quote(target.native()) +
                              " is a device, a pipe or a socket; name a regular file to write");
  }
  if (!overwrite && is_taken(target) && (!is_folder || holds_files(target)))
    refuse_existing(target);
  fs::create_directories(target.parent_path(), error);
  return is_fixed_folder(target) ? target : target.parent_path();
}

}  // namespace

fs::path resolved_target(const std::string& path, const Store& store) {
  std::error_code error;
  const fs::path given = path.substr(0, path.find_last_not_of('/') + 1);
  const fs::path name = given.filename();
  if (path.find('\0') != std::string::npos || name.empty() || name == "." || name == "..") {
    throw InvalidArgumentError(quote(path) + " does not name a file or folder to write");
  }
  const fs::path target =
      fs::weakly_canonical(fs::absolute(given, error).parent_path(), error) / name;
  throw_if_failed(error, "resolve", given);
  const std::string ours = target.native() + "/";
  const std::string stores = store.location() + "/";
  if (ours.starts_with(stores) || stores.starts_with(ours)) {
    throw InvalidArgumentError(quote(path) +
                               " holds the store or lies in it; export to another place");
  }
  return target;
}

AtomicOutput::AtomicOutput(const fs::path& target, bool is_folder, bool overwrite)
    : target_(target),
      is_folder_(is_folder),
      overwrite_(overwrite),
      temp_(prepare_target(target, is_folder, overwrite)) {}

void AtomicOutput::publish() {
  const fs::path built = temp_path();
  if (is_folder_) {
    sync_folder(built);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(built)) {
      if (entry.is_directory()) sync_folder(entry);
    }
  }
  temp_.check_intact();
  std::error_code error;
  if (is_folder_ && is_taken(target_) && !fs::is_empty(target_, error)) {
    if (!overwrite_ && holds_files(target_)) refuse_existing(target_);
    FolderMerge merge(temp_.replaced());
    merge.plan(built, target_, kAnyAccess);
    return merge.run();
  }

  restrict_access(built, access_for_replacing(target_));
  // A plain rename replaces a file or an empty folder, and no other.
  const bool moved = is_folder_ || overwrite_ ? rename(built.c_str(), target_.c_str()) == 0
                                              : rename_to_new(built, target_);
  if (!moved && !overwrite_ && (errno == EEXIST || errno == ENOTEMPTY)) refuse_existing(target_);
  if (!moved) throw_errno("create or replace", target_);
  sync_folder(target_.parent_path());
}

}  // namespace tensorcas::files
