#pragma once

// Makes a document safe to walk by plain recursion. A small pickle can describe a cycle, a very
// deep tree, or one that doubles at each level through sharing. read() calls this on all that it
// returns.

#include "clients/pickle/document.h"

namespace tensorcas::pickle {

/// The size of an object as a tree, where what is shared counts once for each reference.
struct TreeSize {
  std::size_t depth = 1;
  std::uint64_t weight = 1;  ///< Objects, plus the bytes of their text and data.
};

/// Replaces each reference that closes a cycle with a Cycle. Throws LimitError if the root is then
/// larger than `limit`.
void bound(Document& document, TreeSize limit);

}  // namespace tensorcas::pickle
