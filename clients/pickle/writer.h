#pragma once

// Writes plain data as a pickle in one pass, without building a Document. It keeps no sharing
// between objects; dump() does.

#include <cstdint>
#include <string_view>

#include "clients/pickle/emitter.h"

namespace tensorcas::pickle {

/// Writes one object as a pickle of protocol 4. A container is begin(), its contents, and the end
/// that names its type. The contents of a dict are its keys and values in turn.
class Writer {
 public:
  Writer& none() { return put(Opcode::kNone); }
  Writer& boolean(bool value);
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

  Bytes finish() { return out_.finish(); }

 private:
  Writer& put(Opcode opcode);
  Writer& put_sized(Opcode if_short, Opcode if_long, ByteSpan data);

  Emitter out_{/*protocol=*/4};
};

}  // namespace tensorcas::pickle
