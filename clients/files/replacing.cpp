#include "clients/files/replacing.h"

#include <fcntl.h>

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

class FolderMerge {
 public:
  explicit FolderMerge(fs::path replaced) : replaced_(std::move(replaced)) {}

  /// Changes only the draft. A folder that exists keeps its permissions, so what the draft's
  /// folders withhold is taken from the things that arrive in it.
  void plan(const fs::path& draft, const fs::path& target, mode_t access) {
    access &= reaching_into(access_to(draft));
    folders_.push_back(target);
    const std::set<std::string> names = names_in_folder(draft);
    check_no_rival_weights(names, target);
    for (const std::string& name : names) {
      const fs::path from = draft / name;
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

}  // namespace

bool rename_to_new(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno != EINVAL && errno != ENOSYS) return false;
  // NFS, among others, knows only the plain kind.
  if (!is_taken(to)) return rename(from.c_str(), to.c_str()) == 0;
  errno = EEXIST;
  return false;
}

mode_t access_for_replacing(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return kAnyAccess;
  const mode_t access = status.st_mode & kAnyAccess;
  // Whoever could read the old file may run the new one.
  return S_ISDIR(status.st_mode) ? access : access | (access & (S_IRGRP | S_IROTH)) >> 2;
}

void restrict_access(const fs::path& path, mode_t access) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) throw_errno("read the permissions of", path);
  const mode_t excess = status.st_mode & kAnyAccess & ~access;
  if (excess != 0 && chmod(path.c_str(), status.st_mode & ALLPERMS & ~excess) != 0)
    throw_errno("set the permissions of", path);
}

void merge_folder(const fs::path& draft, const fs::path& target, const fs::path& replaced) {
  FolderMerge merge(replaced);
  merge.plan(draft, target, kAnyAccess);
  merge.run();
}

}  // namespace tensorcas::files
