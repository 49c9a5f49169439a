#pragma once

// Parses a pickle into a Document. It is safe for input from strangers, and needs no Python.

#include "clients/pickle/document.h"
#include "tensorcas/error.h"

namespace tensorcas::pickle {

inline constexpr std::size_t kMaxDepth = 500;

class EndsEarly : public CorruptError {
 public:
  EndsEarly() : CorruptError("a pickle is malformed: it ends early") {}
};

/// Reads the pickle, of protocol 1 to 5, at the start of `input`. It executes nothing, and takes
/// time and memory in proportion to the input.
///
/// The result is safe to walk or copy by plain recursion: each cycle is cut by a Cycle, it is at
/// most kMaxDepth deep, and visiting each shared object once for each reference stays in proportion
/// to the input.
///
/// Throws CorruptError for malformed input, LimitError past those bounds, and FormatError for other
/// protocols, extension codes and out-of-band buffers.
Document read(ByteSpan input);

/// The two halves of read(). The result of parse() may have any depth, uncut cycles and altered
/// objects. limit() makes the promises above for what the root reaches, or throws.
Document parse(ByteSpan input);
void limit(Document& document);

}  // namespace tensorcas::pickle
