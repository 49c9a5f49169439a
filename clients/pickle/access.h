#pragma once

// Takes apart the objects of a pickle that may hold anything. Each function checks what it assumes,
// so a surprise in a file is a FormatError and never a crash.

#include "clients/pickle/document.h"
#include "tensorcas/error.h"

namespace tensorcas::pickle {

/// Throws FormatError if the object is something else.
template <class T>
const T& must_be(Ref object) {
  const T* found = as<T>(object);
  if (found == nullptr) throw FormatError("its pickle holds a value of an unexpected type");
  return *found;
}

/// Throws FormatError unless it is a tuple or a list of at least `count`.
const std::vector<Ref>& elements_of(Ref sequence, std::size_t count = 0);
/// Throws FormatError unless it is an integer that is not negative.
std::uint64_t count_in(Ref object);

/// "module.name" of what the object is a call of, or else "".
std::string callee_of(Ref object);

}  // namespace tensorcas::pickle
