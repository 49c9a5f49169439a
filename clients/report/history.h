// What a report shows about one run, gathered by comparing each checkpoint with the one before it.
#pragma once

#include <map>

#include "tensorcas/report.h"

namespace tensorcas::report {

/// One module in one checkpoint.
struct Cell {
  enum class Kind { kNew, kUnchanged, kMoved, kUnmeasured };

  Kind kind = Kind::kUnchanged;
  double relative_change = 0;  ///< If it has moved.
  std::uint64_t nans = 0;
};

struct Column {
  std::string name{};
  std::optional<std::uint64_t> step{};
  std::uint64_t logical_bytes = 0;
  std::uint64_t stored_bytes = 0;
  std::map<std::string, double> metrics{};  ///< The numbers in its meta. A null is a NaN.
  std::map<std::size_t, Cell> cells{};      ///< By row.
  std::vector<std::string> nan_keys{};      ///< Of the tensors that hold a NaN, in their order.
  std::string problem{};                    ///< Why its tensors could not be read, if so.
};

struct RunHistory {
  std::vector<std::string> rows{};  ///< The modules, in the order of saving.
  std::vector<Column> columns{};

  /// Null if no tensor holds a NaN.
  const Column* first_nan() const;
};

/// The checkpoints come oldest first. `on_done` runs after each, with its size.
RunHistory gather_history(const Store& store, std::span<const CheckpointInfo> checkpoints,
                          const ReportOptions& options,
                          const std::function<void(std::uint64_t bytes)>& on_done);

}  // namespace tensorcas::report
