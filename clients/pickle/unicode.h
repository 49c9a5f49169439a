#pragma once

// A pickle holds text as UTF-8, except that Python also lets lone surrogates pass. Every string in
// a Document that was read from a pickle is text of this kind.

#include <utf8cpp/utf8.h>

#include <string_view>

namespace tensorcas::pickle {

/// Whether Python's unpickler can decode these bytes as text.
inline bool is_decodable(std::string_view text) {
  const auto follows = [](unsigned char byte) { return byte >= 0x80 && byte <= 0xBF; };
  while (true) {
    text = {utf8::find_invalid(text.begin(), text.end()), text.end()};
    // The library refuses surrogates, which are the only invalid characters of this form.
    if (text.size() < 3 || text[0] != '\xED' || !follows(text[1]) || !follows(text[2]))
      return text.empty();
    text.remove_prefix(3);
  }
}

}  // namespace tensorcas::pickle
