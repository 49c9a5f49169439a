// Writes one web page about a run: its metrics, what each checkpoint added to the store, and how
// far each layer moved from one checkpoint to the next. The page has no script and needs no other
// file.
#pragma once

#include "tensorcas/store.h"

namespace tensorcas {

struct ReportOptions {
  /// Replace the file even if it is not an earlier report.
  bool overwrite = false;
  /// As for DiffOptions. 0 chooses the greatest depth at which the map is still readable.
  std::size_t depth = 0;
  Hooks hooks{};
};

struct ReportResult {
  std::vector<std::string> checkpoints{};  ///< Those on the page, oldest first.
  std::optional<std::string> first_nan{};  ///< The first of them with a NaN in a tensor.
  std::vector<std::string> unreadable{};   ///< Those that the map lacks. The page says why.
};

/// Reads each checkpoint that the prefix covers. Throws NotFoundError if there is none.
ReportResult write_report(const Store& store, const std::string& prefix, const std::string& path,
                          const ReportOptions& options = {});

}  // namespace tensorcas
