#include "tools/cli/output.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>
#include <utf8cpp/utf8.h>

#include <algorithm>

namespace tensorcas::cli {
namespace {

void make_utf8(Json& value) {
  if (value.is_string()) value = to_utf8(value.get_ref<const std::string&>());
  if (value.is_structured()) std::for_each(value.begin(), value.end(), make_utf8);
}

}  // namespace

std::string format_key(const KeyPath& key) {
  return key.empty() ? "(unnamed)" : escape(to_string(key));
}

std::string format_time(std::int64_t unix_ns) {
  return fmt::format("{:%FT%T}Z", fmt::gmtime(static_cast<std::time_t>(unix_ns / 1'000'000'000)));
}

std::string format_json(Json value, int indent) {
  make_utf8(value);
  return value.dump(indent, ' ', /*ensure_ascii=*/true);
}

ProgressLine::~ProgressLine() {
  if (shown_) std::fputs("\r\x1b[K", stderr);
}

Hooks ProgressLine::hooks() {
  Hooks hooks;
  hooks.survived_damage = [](const std::string& message) {
    fmt::print(stderr, "warning: {}\n", message);
  };
  if (isatty(STDERR_FILENO) == 0) return hooks;
  hooks.progress = [this](std::uint64_t done, std::uint64_t total) {
    if (total == 0 || done == 0) return;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    const double rate = static_cast<double>(done) / elapsed.count();
    const auto left =
        static_cast<std::uint64_t>(static_cast<double>(total - std::min(done, total)) / rate);
    shown_ = true;
    fmt::print(stderr, "\r{} of {}, {}/s, {}:{:02} left\x1b[K", format_size(done),
               format_size(total), format_size(static_cast<std::uint64_t>(rate)), left / 60,
               left % 60);
  };
  return hooks;
}

void print_table(const Rows& rows, const std::string& alignment) {
  const auto width_of = [](const std::string& cell) -> std::size_t {
    return utf8::distance(cell.begin(), cell.end());
  };
  std::vector<std::size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += (alignment[i] == 'r' ? padding + row[i] : row[i] + padding) + "  ";
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace tensorcas::cli
