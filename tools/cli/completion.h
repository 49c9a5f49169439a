#pragma once

// Completion in a shell. The script that `tensorcas completion` prints knows no verb or option. At
// each Tab it runs `tensorcas __complete LINE`, so it never falls behind the program.

#include <CLI/CLI.hpp>

namespace tensorcas::cli {

/// Answers `__complete` for the line up to the cursor. The first line of the answer says what is
/// being typed: "paths", which the shell finds itself, "names" from a store, or other "words". A
/// tab and the unquoted last word follow on that line. Each further line is a candidate for that
/// word, perhaps with a tab and a description.
std::string complete(const CLI::App& program, const std::string& line);

}  // namespace tensorcas::cli
