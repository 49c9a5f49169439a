#pragma once

// What a store does to the folders of a file system. Failures throw IoError.

#include <filesystem>
#include <string_view>

namespace tensorcas {

inline constexpr std::string_view kUnpublished = ".tmp-";

/// A new name beside `path`, for its content until that is complete.
std::filesystem::path unpublished_name(const std::filesystem::path& path);

void sync_folder(const std::filesystem::path& folder);
/// With its parents.
void make_folder(const std::filesystem::path& folder);
/// Within a store. Nobody sees the folder before it has its permissions.
void make_subfolder(const std::filesystem::path& folder);
/// Whoever may write to a store's folder may use all that it holds, whatever its makers' umasks.
void share_like(const std::filesystem::path& root, int fd);
/// A store from a stranger could otherwise have files written or deleted elsewhere.
void refuse_link(const std::filesystem::path& folder);

/// Whether only this host can change what is there. An unknown file system counts as shared.
bool is_on_local_disk(std::filesystem::path path);
/// Makes the kernel ask a shared file system again, in case it remembers that the file is missing.
void forget_absence(const std::filesystem::path& path);

}  // namespace tensorcas
