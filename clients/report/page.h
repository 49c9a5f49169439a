// Draws the histories of runs as HTML and SVG. The page has no script, and its policy forbids any.
#pragma once

#include "clients/report/history.h"

namespace tensorcas::report {

/// Every page starts with this, which tells an earlier report from a file of the user's.
inline constexpr std::string_view kPageStart = "<!DOCTYPE html>\n<!-- A report by tensorcas. -->\n";

/// `left_out` are the checkpoints under the prefix that are in none of the runs.
std::string page_for(const std::string& prefix, std::span<const RunHistory> runs,
                     std::span<const std::string> left_out);

/// The parts of a run's section. Each is in the file of its name.
std::string charts_of(const RunHistory& run);
std::string map_of(const RunHistory& run);

/// Its step, or else the last part of its name, as HTML.
std::string label_of(const Column& column);

}  // namespace tensorcas::report
