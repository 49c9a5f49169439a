#pragma once

// Base64 with padding and without line breaks, as PyTorch's caches write it. OpenSSL does the
// coding, and so the text must be shorter than 2 GiB.

#include <string>
#include <string_view>

#include "tensorcas/buffer.h"

namespace tensorcas::cache {

std::string to_base64(ByteSpan bytes);
/// Throws FormatError.
Bytes from_base64(std::string_view text);

}  // namespace tensorcas::cache
