#pragma once

// Error messages use this to name the command that helps, quoted for a shell.

#include <string>
#include <string_view>

#include "tensorcas/backend.h"

namespace tensorcas {

/// "tensorcas VERB STORE", to paste into a shell.
std::string command_hint(std::string_view verb, const Backend& backend);

}  // namespace tensorcas
