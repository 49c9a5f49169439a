#include "clients/cache/framing.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <utility>

#include "tensorcas/error.h"

namespace tensorcas::cache {
namespace {

constexpr std::string_view kBase64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

std::uint32_t crc_of(ByteSpan bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void put_big_endian(std::uint64_t value, MutableByteSpan into) {
  for (auto each = into.rbegin(); each != into.rend(); ++each, value >>= 8)
    *each = static_cast<std::byte>(value);
}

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

FrameWriter& FrameWriter::number(std::uint64_t value) {
  out_.resize(out_.size() + sizeof value);
  put_big_endian(value, MutableByteSpan(out_).last(sizeof value));
  return *this;
}

FrameWriter& FrameWriter::bytes(ByteSpan value) {
  number(value.size());
  out_.insert(out_.end(), value.begin(), value.end());
  return *this;
}

Bytes FrameWriter::finish() {
  const MutableByteSpan crc = MutableByteSpan(out_).first(sizeof(std::uint32_t));
  put_big_endian(crc_of(ByteSpan(out_).subspan(crc.size())), crc);
  return std::move(out_);
}

FrameReader::FrameReader(ByteSpan frame) : rest_(frame) {
  const std::uint64_t crc = big_endian(sizeof(std::uint32_t));
  if (crc != crc_of(rest_)) {
    throw CorruptError(
        "its checksum fails, so it is damaged or is no compile artifact; get it again");
  }
}

void FrameReader::expect_end() const {
  if (!at_end()) throw FormatError("it is damaged: bytes follow its end");
}

ByteSpan FrameReader::take(std::uint64_t size) {
  if (size > rest_.size()) throw FormatError("it ends early; get it again");
  return std::exchange(rest_, rest_.subspan(size)).first(size);
}

std::uint64_t FrameReader::big_endian(std::size_t width) {
  std::uint64_t value = 0;
  for (const std::byte each : take(width)) value = value << 8 | std::to_integer<unsigned>(each);
  return value;
}

}  // namespace tensorcas::cache
