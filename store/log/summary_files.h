#pragma once

// These functions read and write the summaries of the log. Each is stored twice, since the records
// that it replaces are gone.

#include <array>

#include "store/format/summary.h"
#include "tensorcas/backend.h"

namespace tensorcas {

/// At a URL, most commits leave a summary here, so that a new host can start with one request. It
/// is only a shortcut: nothing is deleted because of it, and it may be out of date.
inline constexpr const char* kRecentSummaryFile = "summaries/recent";

std::array<std::string, 2> summary_files(std::uint64_t number);

/// Nothing if the file is missing or damaged.
std::optional<Summary> read_summary_file(Backend& backend, const std::string& name);

/// The newest sound summary whose number is higher than `record`, as far as a listing shows. Where
/// files lag, it returns once the packs in the records that this summary replaces can be opened.
std::optional<Summary> read_summary_after(Backend& backend, std::uint64_t record);

/// The number that a file in the folder of summaries starts with.
std::optional<std::uint64_t> number_of_summary_file(std::string_view name);
/// The highest number that a listing shows, or 0.
std::uint64_t last_listed_summary(Backend& backend);

}  // namespace tensorcas
