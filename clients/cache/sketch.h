#pragma once

#include <array>

#include "tensorcas/buffer.h"

namespace tensorcas::cache {

/// A few numbers, of which two documents have about as large a share in common as of their content.
using Sketch = std::array<std::uint8_t, 24>;

Sketch sketch_of(ByteSpan bytes);
int likeness(const Sketch& a, const Sketch& b);

}  // namespace tensorcas::cache
