#pragma once

// Showing names and keys, which may hold any character, to people.

#include <string>
#include <string_view>
#include <vector>

#include "tensorcas/tensor.h"

namespace tensorcas {

/// Safe to print: control characters, the bidirectional ones too, backslashes and invalid UTF-8
/// become escapes.
std::string escape(std::string_view text);

/// Makes any bytes part of a stored name or key. The format fixes the result, which is that of
/// escape() except that bidirectional controls and line separators stay as they are.
std::string escape_for_name(std::string_view text);

/// escape() in quotes, shortened if it is very long.
std::string quote(std::string_view text);

/// "; did you mean 'a' or 'b'?", or nothing if no candidate is near.
std::string suggest(std::string_view wanted, const std::vector<std::string>& candidates);

bool is_utf8(std::string_view text);

/// "float32[2, 3]"
std::string describe(const Layout& layout);

}  // namespace tensorcas
