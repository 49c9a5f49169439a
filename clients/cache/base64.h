#pragma once

#include <string>
#include <string_view>

#include "tensorcas/buffer.h"

namespace tensorcas::cache {

std::string to_base64(ByteSpan bytes);
/// Throws FormatError.
Bytes from_base64(std::string_view text);

}  // namespace tensorcas::cache
