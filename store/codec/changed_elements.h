#pragma once

// A sparse delta lists the elements that it changes. Reading that list is much quicker than
// comparing the chunk with its base.

#include <optional>
#include <vector>

#include "store/codec/codec.h"

namespace tensorcas {

struct ChangedElements {
  std::size_t width = 0;
  std::vector<std::uint32_t> positions{};
};

/// For a delta of a chunk of `size` bytes, which the decoder has accepted. No other bytes differ
/// from the base's. Gives nothing if the delta has no such list.
std::optional<ChangedElements> changed_elements(const Encoded& delta, std::size_t size);

}  // namespace tensorcas
