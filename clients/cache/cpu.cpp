#include "clients/cache/cpu.h"

#include <cstdlib>
#include <fstream>

#include "tensorcas/cache.h"

namespace tensorcas::cache {
namespace {

/// All of them, since kernels are built with -march=native.
const std::string& cpu_features() {
  static const std::string features = [] {
    std::ifstream info("/proc/cpuinfo");
    for (std::string line; std::getline(info, line);) {
      if (line.starts_with("flags") || line.starts_with("Features"))
        return line.substr(line.find(':') + 1) + " ";
    }
    return std::string(" unknown ");
  }();
  return features;
}

std::string asked_capability() {
  const char* value = std::getenv("ATEN_CPU_CAPABILITY");
  return value != nullptr ? value : "";
}

}  // namespace

std::string host_context() {
  return "cpu:" + cpu_features() + "\nATEN_CPU_CAPABILITY: " + asked_capability() + "\n";
}

int host_vector_bits() {
  const auto has = [](const char* word) { return cpu_features().find(word) != std::string::npos; };
  const std::string asked = asked_capability();
  if (asked == "default") return 0;
  if (asked != "avx2" && has(" avx512vl ") && has(" avx512bw ")) return 512;
  if (has(" avx2 ")) return 256;
  return has(" asimd ") ? 128 : 0;
}

}  // namespace tensorcas::cache
