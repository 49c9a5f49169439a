#pragma once

#include <cstdint>
#include <string_view>

#include "clients/pickle/opcodes.h"
#include "tensorcas/buffer.h"

namespace tensorcas::pickle {

/// Whether it is UTF-8 by the rules of Python's unpickler, which lets surrogates pass.
bool is_decodable(std::string_view text);

/// Writes one object as a pickle of protocol 4. A container is begin(), its contents, and the end
/// that names its type. The contents of a dict are its keys and values in turn.
class Writer {
 public:
  Writer();

  Writer& none() { return put(Opcode::kNone); }
  Writer& boolean(bool value) { return put(value ? Opcode::kNewTrue : Opcode::kNewFalse); }
  Writer& integer(std::int64_t value);
  Writer& number(double value);
  /// Throws InvalidArgumentError unless it is UTF-8, since Python could not load the pickle.
  Writer& text(std::string_view value);
  Writer& bytes(ByteSpan value);

  Writer& begin() { return put(Opcode::kMark); }
  Writer& end_list() { return put(Opcode::kList); }
  Writer& end_tuple() { return put(Opcode::kTuple); }
  Writer& end_dict() { return put(Opcode::kDict); }

  /// Makes a persistent id of the object that was written last.
  Writer& as_persistent_id() { return put(Opcode::kBinPersId); }

  Bytes finish();

 private:
  Writer& put(std::uint64_t value, std::size_t width);
  Writer& put(Opcode opcode) { return put(static_cast<std::uint8_t>(opcode), 1); }
  Writer& put_sized(Opcode if_short, Opcode if_long, ByteSpan data);

  Bytes out_;
};

}  // namespace tensorcas::pickle
