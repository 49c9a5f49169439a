#pragma once

// The lowest level of writing a pickle, which dump() and Writer share. It encodes opcodes and their
// operands, and does not check that they make sense together.

#include <cstdint>

#include "clients/pickle/opcodes.h"
#include "tensorcas/buffer.h"

namespace tensorcas::pickle {

/// The bytes of one pickle, an opcode at a time.
class Emitter {
 public:
  explicit Emitter(int protocol) { op(Opcode::kProto).operand(protocol, 1); }

  Emitter& op(Opcode opcode) { return operand(static_cast<std::uint8_t>(opcode), 1); }
  Emitter& operand(std::uint64_t value, std::size_t width);
  /// Their length, then the bytes. Throws LimitError if the length does not fit.
  Emitter& sized(ByteSpan bytes, std::size_t width);
  Emitter& raw(ByteSpan bytes);

  Emitter& boolean(bool value) { return op(value ? Opcode::kNewTrue : Opcode::kNewFalse); }
  /// In four bytes or eight.
  Emitter& integer(std::int64_t value);
  Emitter& number(double value);

  Bytes finish();

 private:
  Bytes out_;
};

}  // namespace tensorcas::pickle
