#include "store/device/available_memory.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "store/device/gpu.h"
#include "support/fork.h"

namespace tensorcas {
namespace {

/// The number that follows the word `label` in a file, or else its first word.
std::optional<std::uint64_t> number_in(const std::string& path, const std::string& label = "") {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) {
  }
  std::uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

struct GroupFiles {
  const char* marker;  // Precedes the group's path in /proc/self/cgroup.
  const char* mount;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr GroupFiles kVersion1{":memory:",
                               "/sys/fs/cgroup/memory",
                               "/memory.limit_in_bytes",
                               "/memory.usage_in_bytes",
                               "total_active_file",
                               "total_inactive_file"};
constexpr GroupFiles kVersion2{"0::",         "/sys/fs/cgroup", "/memory.max", "/memory.current",
                               "active_file", "inactive_file"};

std::uint64_t room_in_group(const std::string& folder, const GroupFiles& files) {
  const auto limit = number_in(folder + files.limit);
  if (!limit) return UINT64_MAX;
  const std::uint64_t usage = number_in(folder + files.usage).value_or(0);
  const std::uint64_t cache = number_in(folder + "/memory.stat", files.active_cache).value_or(0) +
                              number_in(folder + "/memory.stat", files.inactive_cache).value_or(0);
  return *limit - std::min(*limit, usage - std::min(usage, cache));
}

/// How many processes of this job share the machine, as torchrun, Slurm or Open MPI tell it.
std::uint64_t local_ranks() {
  std::uint64_t ranks = 1;
  for (const char* name :
       {"LOCAL_WORLD_SIZE", "SLURM_TASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE"}) {
    if (const char* value = std::getenv(name)) {
      ranks = std::max<std::uint64_t>(ranks, std::strtoull(value, nullptr, 10));
    }
  }
  return ranks;
}

}  // namespace

std::uint64_t available_memory(const std::string& root) {
  constexpr std::uint64_t kKibibytesIfUnknown = 1 << 20;
  std::uint64_t room =
      number_in(root + "/proc/meminfo", "MemAvailable:").value_or(kKibibytesIfUnknown) << 10;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const GroupFiles& files : {kVersion1, kVersion2}) {
      if (line.find(files.marker) == std::string::npos) continue;
      const std::string mount = root + files.mount;
      const std::string path = line.substr(std::min(line.size(), line.find('/'))) + "/";
      for (auto end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
        room = std::min(room, room_in_group(mount + path.substr(0, end), files));
      }
    }
  }
  return room;
}

std::uint64_t default_host_budget(std::uint64_t staged, const std::string& root) {
  const auto delay = delay_fork();
  // The kernel counts idle blocks as available, unless they are pinned. The other ranks probably
  // hold as much as this one.
  return (available_memory(root) / local_ranks() + staged + idle_pinned_bytes()) / 4;
}

}  // namespace tensorcas
