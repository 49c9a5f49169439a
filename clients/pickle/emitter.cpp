#include "clients/pickle/emitter.h"

#include <bit>
#include <utility>

#include "tensorcas/error.h"

namespace tensorcas::pickle {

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

Emitter& Emitter::operand(std::uint64_t value, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i) out_.push_back(static_cast<std::byte>(value >> (8 * i)));
  return *this;
}

Emitter& Emitter::sized(ByteSpan bytes, std::size_t width) {
  if (width < 8 && bytes.size() >> (8 * width) != 0) {
    throw LimitError("it holds a value of 4 GiB or more that is not a tensor");
  }
  return operand(bytes.size(), width).raw(bytes);
}

Emitter& Emitter::raw(ByteSpan bytes) {
  out_.insert(out_.end(), bytes.begin(), bytes.end());
  return *this;
}

Emitter& Emitter::integer(std::int64_t value) {
  if (std::in_range<std::int32_t>(value)) return op(Opcode::kBinInt).operand(value, 4);
  return op(Opcode::kLong1).operand(8, 1).operand(value, 8);
}

Emitter& Emitter::number(double value) {
  return op(Opcode::kBinFloat).operand(__builtin_bswap64(std::bit_cast<std::uint64_t>(value)), 8);
}

Bytes Emitter::finish() { return std::move(op(Opcode::kStop).out_); }

}  // namespace tensorcas::pickle
