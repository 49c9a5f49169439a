#include "support/text.h"

#include <fmt/format.h>
#include <utf8cpp/utf8.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

#include "tensorcas/error.h"

namespace tensorcas {
namespace {

std::string escaped_byte(unsigned char byte) { return fmt::format("\\x{:02x}", byte); }

/// Whether it can reorder the text around it, or break the line.
bool changes_layout(char32_t value) {
  return value == 0x061C || value == 0x200E || value == 0x200F ||
         (value >= 0x2028 && value <= 0x202E) || (value >= 0x2066 && value <= 0x2069);
}

std::string with_escapes(std::string_view text, bool is_for_display) {
  std::string out;
  for (const char *next = text.data(), *end = next + text.size(); next != end;) {
    const char* const invalid = utf8::find_invalid(next, end);
    while (next != invalid) {
      const std::uint32_t value = utf8::unchecked::next(next);
      if ((value >= 0x80 && value < 0xA0) || (is_for_display && changes_layout(value))) {
        out += fmt::format("\\u{:04x}", value);  // Not as the lone byte would be.
      } else if (value < 0x20 || value == 0x7F) {
        out += escaped_byte(value);
      } else {
        if (value == '\\') out += '\\';
        utf8::unchecked::append(value, std::back_inserter(out));
      }
    }
    if (next != end) out += escaped_byte(*next++);
  }
  return out;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string to_hex(ByteSpan bytes) {
  const std::span numbers(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  return fmt::format("{:02x}", fmt::join(numbers, ""));
}

bool from_hex(std::string_view text, MutableByteSpan bytes) {
  if (text.size() != 2 * bytes.size()) return false;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::uint8_t value = 0;
    const char* end = text.data() + 2 * i + 2;
    if (std::from_chars(end - 2, end, value, 16).ptr != end) return false;
    bytes[i] = std::byte{value};
  }
  return true;
}

bool is_utf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

std::string to_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t valid = utf8::find_invalid(bytes.begin(), bytes.end()) - bytes.begin();
    text += bytes.substr(0, valid);
    if (valid < bytes.size()) text += escaped_byte(bytes[valid]);
    bytes.remove_prefix(std::min(valid + 1, bytes.size()));
  }
  return text;
}

std::string escape(std::string_view text) { return with_escapes(text, /*is_for_display=*/true); }

std::string escape_for_name(std::string_view text) {
  return with_escapes(text, /*is_for_display=*/false);
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 300;
  return fmt::format("'{}{}'", escape(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; bytes >> (10 * unit) >= 1024 * 1024; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits.at(unit));
}

std::uint64_t size_from(std::string_view text) {
  double number = 0;
  const char* end = std::from_chars(text.begin(), text.end(), number).ptr;
  std::string unit;
  for (const unsigned char letter : std::string_view(end, text.end())) {
    if (letter != ' ') unit += static_cast<char>(std::toupper(letter));
  }
  const std::size_t power = unit.empty() ? 0 : std::string_view("BKMGT").find(unit.front());
  const std::string rest = unit.substr(std::min<std::size_t>(unit.size(), 1));
  if (power != std::string_view::npos &&
      (rest.empty() || (power > 0 && (rest == "B" || rest == "IB")))) {
    number *= std::pow(rest == "IB" ? 1024 : 1000, power);
    if (number >= 1 && number < 0x1p63) return static_cast<std::uint64_t>(number);
  }
  throw InvalidArgumentError(quote(text) + " is not a size; write one such as 5GB or 500MiB");
}

std::string suggest(std::string_view wanted, const std::vector<std::string>& candidates) {
  constexpr std::size_t kMostSuggestions = 3;
  const auto tail = [](std::string_view text) {
    constexpr std::size_t kCompared = 100;
    return text.substr(text.size() - std::min(text.size(), kCompared));
  };
  const std::size_t tolerance = std::max<std::size_t>(2, tail(wanted).size() / 3);

  std::vector<std::pair<std::size_t, std::size_t>> near;  // Distance, then position.
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const std::size_t distance = edit_distance(tail(wanted), tail(candidates[i]));
    if (distance <= tolerance || candidates[i].find(wanted) != std::string::npos) {
      near.emplace_back(distance, i);
    }
  }
  std::sort(near.begin(), near.end());
  near.resize(std::min(near.size(), kMostSuggestions));

  std::string text;
  for (const auto& [distance, i] : near) {
    text += (text.empty() ? "; did you mean " : " or ") + quote(candidates[i]);
  }
  return text.empty() ? text : text + "?";
}

}  // namespace tensorcas
