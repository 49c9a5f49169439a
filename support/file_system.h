#pragma once

// The operations on folders that both the store and its clients need. Each throws IoError when it
// fails, with a message that names the path.

#include <filesystem>
#include <system_error>

namespace tensorcas {

/// Makes the names in a folder durable. It does nothing where that is impossible: some file systems
/// cannot sync a folder, and a folder may be writable without being readable.
void sync_folder(const std::filesystem::path& folder);

/// If a call of std::filesystem has set `error`, throws it as throw_errno() would.
void throw_if_failed(std::error_code error, const char* action, const std::filesystem::path& path);

}  // namespace tensorcas
