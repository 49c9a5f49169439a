#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace tensorcas::cache {

/// Leaves only printable ASCII, without spaces or slashes.
inline std::string percent_encoded(std::string_view text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string encoded;
  for (const unsigned char each : text) {
    if (each > ' ' && each <= '~' && each != '%' && each != '/') {
      encoded += static_cast<char>(each);
    } else {
      encoded += {'%', kHex[each >> 4], kHex[each & 15]};
    }
  }
  return encoded;
}

inline std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (; !text.empty(); text.remove_prefix(1)) {
    std::uint8_t value = text.front();
    std::uint8_t code = 0;
    if (value == '%' && text.size() > 2 &&
        std::from_chars(&text[1], text.data() + 3, code, 16).ptr == text.data() + 3) {
      value = code;
      text.remove_prefix(2);
    }
    decoded += static_cast<char>(value);
  }
  return decoded;
}

}  // namespace tensorcas::cache
