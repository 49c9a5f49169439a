#pragma once

// A vector with an element for each of a million tensors takes longer to fault in than to fill.

#include <span>
#include <vector>

#include "support/posix.h"

namespace tensorcas {

/// Like reserve(), but a large vector gets huge pages.
template <class T>
void reserve_large(std::vector<T>& items, std::size_t count) {
  // Below this, malloc() may give memory that is in use already, and will use it again.
  constexpr std::size_t kLarge = std::size_t{32} << 20;
  items.reserve(count);
  if (count * sizeof(T) >= kLarge)
    advise_huge_pages({reinterpret_cast<std::byte*>(items.data()), count * sizeof(T)});
}

}  // namespace tensorcas
