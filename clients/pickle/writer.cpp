#include "clients/pickle/writer.h"

#include <utility>

#include "clients/pickle/unicode.h"
#include "support/bytes.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::pickle {

Writer& Writer::boolean(bool value) {
  out_.boolean(value);
  return *this;
}

Writer& Writer::integer(std::int64_t value) {
  std::in_range<std::uint8_t>(value) ? out_.op(Opcode::kBinInt1).operand(value, 1)
                                     : out_.integer(value);
  return *this;
}

Writer& Writer::number(double value) {
  out_.number(value);
  return *this;
}

Writer& Writer::text(std::string_view value) {
  if (!is_decodable(value)) {
    throw InvalidArgumentError("the text " + quote(value) + " is not UTF-8");
  }
  return put_sized(Opcode::kShortBinUnicode, Opcode::kBinUnicode8, bytes_of(value));
}

Writer& Writer::bytes(ByteSpan value) {
  return put_sized(Opcode::kShortBinBytes, Opcode::kBinBytes8, value);
}

Writer& Writer::put(Opcode opcode) {
  out_.op(opcode);
  return *this;
}

Writer& Writer::put_sized(Opcode if_short, Opcode if_long, ByteSpan data) {
  const bool is_short = std::in_range<std::uint8_t>(data.size());
  out_.op(is_short ? if_short : if_long).sized(data, is_short ? 1 : 8);
  return *this;
}

}  // namespace tensorcas::pickle
