#include "clients/pickle/writer.h"

#include <bit>
#include <utility>

#include "clients/pickle/unicode.h"
#include "support/bytes.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::pickle {

Writer& Writer::integer(std::int64_t value) {
  return std::in_range<std::uint8_t>(value) ? op(Opcode::kBinInt1).operand(value, 1)
                                            : wide_integer(value);
}

Writer& Writer::wide_integer(std::int64_t value) {
  if (std::in_range<std::int32_t>(value)) return op(Opcode::kBinInt).operand(value, 4);
  return op(Opcode::kLong1).operand(8, 1).operand(value, 8);
}

Writer& Writer::number(double value) {
  return op(Opcode::kBinFloat).operand(__builtin_bswap64(std::bit_cast<std::uint64_t>(value)), 8);
}

Writer& Writer::text(std::string_view value) {
  if (!is_decodable(value)) {
    throw InvalidArgumentError("the text " + quote(value) + " is not UTF-8");
  }
  return value.size() < 256 ? op(Opcode::kShortBinUnicode).sized(bytes_of(value), 1)
                            : op(Opcode::kBinUnicode8).sized(bytes_of(value), 8);
}

Writer& Writer::bytes(ByteSpan value) {
  return value.size() < 256 ? op(Opcode::kShortBinBytes).sized(value, 1)
                            : op(Opcode::kBinBytes8).sized(value, 8);
}

Writer& Writer::operand(std::uint64_t value, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i) out_.push_back(static_cast<std::byte>(value >> (8 * i)));
  return *this;
}

Writer& Writer::sized(ByteSpan bytes, std::size_t width) {
  if (width < 8 && bytes.size() >> (8 * width) != 0) {
    throw LimitError("it holds a value of 4 GiB or more that is not a tensor");
  }
  return operand(bytes.size(), width).raw(bytes);
}

Writer& Writer::raw(ByteSpan bytes) {
  out_.insert(out_.end(), bytes.begin(), bytes.end());
  return *this;
}

}  // namespace tensorcas::pickle
