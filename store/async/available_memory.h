#pragma once

#include <cstdint>
#include <string>

namespace tensorcas {

/// What this process could still allocate without swapping, by the machine's count and that of each
/// control group above it. `root` holds /proc and /sys.
std::uint64_t available_memory(const std::string& root = "");

/// How many processes of this job share the machine, as torchrun, Slurm or Open MPI tell it.
std::uint64_t local_ranks();

}  // namespace tensorcas
