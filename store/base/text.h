#pragma once

#include <string>
#include <string_view>

#include "tensorcas/buffer.h"
#include "tensorcas/display.h"

namespace tensorcas {

std::string to_hex(ByteSpan bytes);
/// Returns whether `text` has exactly the digits to fill `bytes`.
bool from_hex(std::string_view text, MutableByteSpan bytes);

}  // namespace tensorcas
