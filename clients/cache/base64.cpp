#include "clients/cache/base64.h"

#include <array>

#include "tensorcas/error.h"

namespace tensorcas::cache {
namespace {

constexpr std::string_view kBase64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace

std::string to_base64(ByteSpan bytes) {
  std::string text;
  unsigned bits = 0;
  int count = 0;
  for (const std::byte each : bytes) {
    bits = bits << 8 | std::to_integer<unsigned>(each);
    for (count += 8; count >= 6; count -= 6) text += kBase64[bits >> (count - 6) & 63];
  }
  if (count > 0) text += kBase64[bits << (6 - count) & 63];
  text.resize((text.size() + 3) / 4 * 4, '=');
  return text;
}

Bytes from_base64(std::string_view text) {
  static constexpr auto kDigits = [] {
    std::array<std::uint8_t, 256> digits{};
    digits.fill(64);
    for (std::uint8_t digit = 0; digit < 64; ++digit) digits[kBase64[digit]] = digit;
    return digits;
  }();
  Bytes bytes;
  unsigned bits = 0;
  int count = 0;
  for (const unsigned char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    if (kDigits[letter] == 64) throw FormatError("it is damaged: some of its text is not base64");
    bits = bits << 6 | kDigits[letter];
    count += 6;
    if (count >= 8) bytes.push_back(static_cast<std::byte>(bits >> (count -= 8)));
  }
  return bytes;
}

}  // namespace tensorcas::cache
