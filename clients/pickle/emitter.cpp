#include "clients/pickle/emitter.h"

#include <bit>
#include <utility>

#include "tensorcas/error.h"

namespace tensorcas::pickle {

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
