#pragma once

// Percent coding, for the parts of a URL and for the names of cache entries.

#include <fmt/core.h>
#include <uriparser/Uri.h>

#include <string>
#include <string_view>

namespace tensorcas::cache {

/// Returns printable ASCII without spaces or slashes. The result is part of stored names, which
/// keep most punctuation and have lower-case digits. uriparser's encoder does neither.
inline std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const unsigned char each : text) {
    const bool stays = each > ' ' && each <= '~' && each != '%' && each != '/';
    encoded += stays ? std::string(1, static_cast<char>(each)) : fmt::format("%{:02x}", each);
  }
  return encoded;
}

/// A '%' without two hexadecimal digits after it stays as it is.
inline std::string percent_decoded(std::string_view text) {
  std::string decoded(text);
  decoded.resize(uriUnescapeInPlaceA(decoded.data()) - decoded.data());
  return decoded;
}

}  // namespace tensorcas::cache
