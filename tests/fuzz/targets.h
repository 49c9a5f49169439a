#pragma once

#include <map>
#include <string>

#include "tensorcas/buffer.h"

namespace tensorcas::fuzz {

/// Gives the bytes to a parser, and returns whether it took them. Anything else is a finding: a
/// crash, an exception that is not a tensorcas::Error, a hang, or much memory.
using Target = bool (*)(ByteSpan input);

/// By the name of their folder in inputs/.
const std::map<std::string, Target>& targets();

}  // namespace tensorcas::fuzz
