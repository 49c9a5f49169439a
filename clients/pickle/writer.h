#pragma once

// Writes plain data as a pickle in one pass, without building a Document. It keeps no sharing
// between objects; dump() does.

#include <cstdint>
#include <string_view>

#include "clients/pickle/opcodes.h"
#include "tensorcas/buffer.h"

namespace tensorcas::pickle {

/// A container is begin(), its contents, and the end that names its type. The contents of a dict
/// are its keys and values in turn. Nothing checks that the calls make sense together.
class Writer {
 public:
  /// text() and bytes() need protocol 4.
  explicit Writer(int protocol = 4) { op(Opcode::kProto).operand(protocol, 1); }

  Writer& none() { return op(Opcode::kNone); }
  Writer& boolean(bool value) { return op(value ? Opcode::kNewTrue : Opcode::kNewFalse); }
  Writer& integer(std::int64_t value);
  Writer& number(double value);
  /// Throws InvalidArgumentError unless it is UTF-8, since Python could not load the pickle.
  Writer& text(std::string_view value);
  Writer& bytes(ByteSpan value);

  Writer& begin() { return op(Opcode::kMark); }
  Writer& end_list() { return op(Opcode::kList); }
  Writer& end_tuple() { return op(Opcode::kTuple); }
  Writer& end_dict() { return op(Opcode::kDict); }

  /// Makes a persistent id of the object that was written last.
  Writer& as_persistent_id() { return op(Opcode::kBinPersId); }

  Bytes finish() { return std::move(op(Opcode::kStop).out_); }

  // The rest writes single instructions, for dump().

  Writer& op(Opcode opcode) { return operand(static_cast<std::uint8_t>(opcode), 1); }
  Writer& operand(std::uint64_t value, std::size_t width);
  /// Their length, then the bytes. Throws LimitError if the length does not fit.
  Writer& sized(ByteSpan bytes, std::size_t width);
  Writer& raw(ByteSpan bytes);
  /// In four bytes or eight, however small it is.
  Writer& wide_integer(std::int64_t value);

 private:
  Bytes out_;
};

}  // namespace tensorcas::pickle
