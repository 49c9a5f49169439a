// One program for every target: TENSORCAS_FUZZ_TARGET says which.

#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* name = std::getenv("TENSORCAS_FUZZ_TARGET");
  static const auto target = tensorcas::fuzz::targets().at(name != nullptr ? name : "");
  target(std::as_bytes(std::span(data, size)));
  return 0;
}
