#include "clients/pickle/writer.h"

#include <bit>
#include <utility>

#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::pickle {
namespace {

constexpr std::uint64_t kProtocol = 4;

}  // namespace

bool is_decodable(std::string_view text) {
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    char32_t value = lead & (0x7FU >> length);
    for (int k = 1; k < length; ++k, ++i) {
      if (i == text.size() || (text[i] & 0xC0) != 0x80) return false;
      value = value << 6 | (text[i] & 0x3F);
    }
    if (value < kSmallest[length] || value > 0x10FFFF) return false;
  }
  return true;
}

Writer::Writer() { put(Opcode::kProto).put(kProtocol, 1); }

Writer& Writer::integer(std::int64_t value) {
  if (std::in_range<std::uint8_t>(value)) return put(Opcode::kBinInt1).put(value, 1);
  if (std::in_range<std::int32_t>(value)) return put(Opcode::kBinInt).put(value, 4);
  return put(Opcode::kLong1).put(8, 1).put(value, 8);
}

Writer& Writer::number(double value) {
  return put(Opcode::kBinFloat).put(__builtin_bswap64(std::bit_cast<std::uint64_t>(value)), 8);
}

Writer& Writer::text(std::string_view value) {
  if (!is_decodable(value)) {
    throw InvalidArgumentError("the text " + quote(value) + " is not UTF-8");
  }
  return put_sized(Opcode::kShortBinUnicode, Opcode::kBinUnicode8, std::as_bytes(std::span(value)));
}

Writer& Writer::bytes(ByteSpan value) {
  return put_sized(Opcode::kShortBinBytes, Opcode::kBinBytes8, value);
}

Bytes Writer::finish() { return std::move(put(Opcode::kStop).out_); }

Writer& Writer::put(std::uint64_t value, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i) out_.push_back(static_cast<std::byte>(value >> (8 * i)));
  return *this;
}

Writer& Writer::put_sized(Opcode if_short, Opcode if_long, ByteSpan data) {
  const bool is_short = std::in_range<std::uint8_t>(data.size());
  put(is_short ? if_short : if_long).put(data.size(), is_short ? 1 : 8);
  out_.insert(out_.end(), data.begin(), data.end());
  return *this;
}

}  // namespace tensorcas::pickle
