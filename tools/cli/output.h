#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tensorcas::cli {

/// "1.5 MiB"
std::string format_size(std::uint64_t bytes);
/// "2026-12-25T10:33:00Z"
std::string format_time(std::int64_t unix_ns);

/// Prints aligned columns. `alignment` has an 'l' or an 'r' for each.
void print_table(const std::vector<std::vector<std::string>>& rows, const std::string& alignment);

}  // namespace tensorcas::cli
