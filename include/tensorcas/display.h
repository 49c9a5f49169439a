#pragma once

// Showing names and keys, which may hold any character, to people.

#include <string>
#include <string_view>

#include "tensorcas/tensor.h"

namespace tensorcas {

/// Safe to print: control characters, the bidirectional ones too, backslashes and invalid UTF-8
/// become escapes.
std::string escape(std::string_view text);

/// escape() in quotes, shortened if it is very long.
std::string quote(std::string_view text);

/// "1.5 MiB"
std::string format_size(std::uint64_t bytes);

/// "float32[2, 3]"
std::string describe(const Layout& layout);

}  // namespace tensorcas
