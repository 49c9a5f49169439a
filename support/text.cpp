#include "support/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <numeric>

namespace tensorcas {
namespace {

struct CodePoint {
  char32_t value = 0;
  std::size_t length = 0;  // 0 if the bytes are not UTF-8.
};

CodePoint first_code_point(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return {lead, 1};
  if (length == 1 || length > 4 || length > text.size()) return {};
  char32_t value = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    value = value << 6 | (next & 0x3F);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = value >= 0xD800 && value <= 0xDFFF;
  if (value < kSmallest[length] || value > 0x10FFFF || surrogate) return {};
  return {value, length};
}

/// Whether it can reorder the text around it, or break the line.
bool changes_layout(char32_t value) {
  return value == 0x061C || value == 0x200E || value == 0x200F ||
         (value >= 0x2028 && value <= 0x202E) || (value >= 0x2066 && value <= 0x2069);
}

std::string with_escapes(std::string_view text, bool is_for_display) {
  std::string out;
  while (!text.empty()) {
    const auto [value, length] = first_code_point(text);
    if (length == 0) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else if ((value >= 0x80 && value < 0xA0) || (is_for_display && changes_layout(value))) {
      // Not as the lone byte would be.
      out += fmt::format("\\u{:04x}", static_cast<unsigned>(value));
    } else if (value < 0x20 || value == 0x7F) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned>(value));
    } else {
      out += value == '\\' ? "\\\\" : text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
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
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : bytes) {
    text += kDigits[std::to_integer<std::size_t>(byte) / 16];
    text += kDigits[std::to_integer<std::size_t>(byte) % 16];
  }
  return text;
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

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = first_code_point(text).length;
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string decode_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t length = first_code_point(bytes).length;
    length > 0 ? text.append(bytes, 0, length) : text.append(escape(bytes.substr(0, 1)));
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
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
