#pragma once

// How the verbs show things: as tables for people, or as JSON for programs. Nothing that is
// formatted here holds a control character, so names from a store cannot disturb a terminal.
// Callers must escape() the cells of a table.

#include <fmt/core.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "support/text.h"

/// A key is an array of text and integers.
template <>
struct nlohmann::adl_serializer<tensorcas::KeyPath::value_type> {
  static void to_json(ordered_json& json, const tensorcas::KeyPath::value_type& step) {
    std::visit([&](const auto& value) { json = value; }, step);
  }
};

namespace tensorcas::cli {

using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

std::string format_key(const KeyPath& key);

/// "2026-12-25T10:33:00Z"
std::string format_time(std::int64_t unix_ns);

/// In ASCII, with text that is not UTF-8 as to_utf8() gives it. The names of fields must be UTF-8
/// already. An `indent` of -1 keeps it on one line.
std::string format_json(Json value, int indent = -1);
inline void print_json(Json value) { fmt::print("{}\n", format_json(std::move(value), 2)); }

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
