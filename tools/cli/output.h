#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "tensorcas/tensor.h"

namespace tensorcas::cli {

using Rows = std::vector<std::vector<std::string>>;

std::string format_key(const KeyPath& key);

/// "1.5 MiB"
std::string format_size(std::uint64_t bytes);
/// "2026-12-25T10:33:00Z"
std::string format_time(std::int64_t unix_ns);

/// Shows progress if the standard error is a terminal, and erases it in the end.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  /// Valid while this exists.
  Hooks hooks();

 private:
  bool shown_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Prints aligned columns. `alignment` has an 'l' or an 'r' for each.
void print_table(const Rows& rows, const std::string& alignment);

}  // namespace tensorcas::cli
