#pragma once

// What a store does to the folders of a file system. Failures throw IoError.

#include <filesystem>
#include <string>
#include <string_view>

#include "support/file_system.h"
#include "tensorcas/backend.h"

namespace tensorcas {

inline constexpr std::string_view kUnpublished = ".tmp-";

/// A new name beside `path`, for its content until that is complete.
std::filesystem::path unpublished_name(const std::filesystem::path& path);

/// With its parents.
void make_folder(const std::filesystem::path& folder);
/// Within a store. Nobody sees the folder before it has its permissions.
void make_subfolder(const std::filesystem::path& folder);
/// Whoever may write to a store's folder may use all that it holds, whatever its makers' umasks.
/// Where that folder is sticky, so are those in it: nobody deletes another's files.
void share_like(const std::filesystem::path& root, int fd);
/// For a folder that exists within a store. It takes effect if this user owns the folder.
void inherit_sticky_bit(const std::filesystem::path& folder);
/// A store from a stranger could otherwise have files written or deleted elsewhere.
void refuse_link(const std::filesystem::path& folder);

bool is_sticky(const std::filesystem::path& folder);
/// If the file was last changed more than a day ago, this sets its times to now and returns true.
/// It does no more often, because backups copy a file again when its time changes.
bool refresh_times(const std::filesystem::path& file);
/// Counts what `du` would.
DiskUsage disk_usage(const std::filesystem::path& folder);

/// Whether only this host can change what is there. An unknown file system counts as shared.
bool is_on_local_disk(std::filesystem::path path);
/// The name of the program that has mounted `path`, if it is known to decide on each host alone
/// whether a file exists. Two hosts can then both create one. Otherwise it is empty.
std::string overwriting_mount(const std::filesystem::path& path);
/// Makes the kernel ask a shared file system again, in case it remembers that the file is missing.
void forget_absence(const std::filesystem::path& path);

}  // namespace tensorcas
