#pragma once

// These functions find out how much host memory asynchronous saves may use without starving the
// training.

#include <cstdint>
#include <string>

namespace tensorcas {

/// What this process could still allocate without swapping, by the machine's count and that of each
/// control group above it. `root` holds /proc and /sys.
std::uint64_t available_memory(const std::string& root = "");

/// This process's share of a quarter of that, as it would be if no rank had staged anything yet.
/// `staged` is what pending saves hold.
std::uint64_t default_host_budget(std::uint64_t staged, const std::string& root = "");

}  // namespace tensorcas
