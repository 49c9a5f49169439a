#pragma once

// Any link of a chain may have several copies, so there can be very many ways to read one object.
// This finds a few good ones for each of its own copies.

#include <functional>

#include "store/format/pack.h"

namespace tensorcas {

struct CopySource {
  /// Newest first.
  std::function<std::vector<Copy>(const Address&)> copies_of;
  /// Higher for a copy that is less likely to be of use. It is asked only where there is a choice.
  std::function<int(const Copy&)> doubt_about;
};

/// Newest first. A delta has a location whenever some chain of falling depths leads from it to a
/// whole copy.
std::vector<Location> find_chains(const Address& address, const CopySource& source);

}  // namespace tensorcas
