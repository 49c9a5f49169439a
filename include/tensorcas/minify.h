#pragma once

// This header searches for a small trace that still fails. The search only proposes candidates. A
// front end runs and judges each, so the result is the original or one that it has seen fail.

#include <functional>

#include "tensorcas/trace.h"

namespace tensorcas::capture {

/// Where an input of a candidate comes from: a value in a run of the trace that it was cut from.
struct Source {
  struct Cut {
    std::uint32_t dimension;
    std::int64_t start;
    std::int64_t length;
  };
  enum class Fill : std::uint8_t { kSame, kZeros, kOnes, kRounded };

  ValueId value = 0;
  std::size_t before_op = 0;
  std::vector<Cut> cuts{};
  Fill fill = Fill::kSame;
};

struct Candidate {
  /// Its inputs have no data, and its layouts and guards may be out of date.
  Trace trace{};
  std::vector<Source> sources{};  ///< One for each input.
};

/// The flagged ops alone. What they need from the others becomes an input, and what the others or
/// nobody needed from them becomes an output.
Candidate keep_ops(const Trace& trace, const std::vector<bool>& kept);

/// Runs a candidate that was cut from the last result. If it still fails in the same way, returns
/// it as it was recorded in that run.
using Attempt = std::function<std::optional<Trace>(const Candidate&)>;

/// Cuts ops, shrinks shapes and simplifies values until none of that works any more. A `suspect` is
/// the position of an op to try on its own first.
Trace minify(Trace trace, const Attempt& attempt, std::optional<std::size_t> suspect = {});

/// A value that holds a NaN or an infinity after an op has made or changed it.
struct Sighting {
  std::optional<std::size_t> op{};  ///< Nothing for an input.
  ValueId value = 0;
  bool has_nan = false;  ///< Otherwise only infinities.
};

/// The position of the op that a non-finite output goes back to. Infinities that come from inputs
/// and literals, as masks do, are no fault until they turn into NaN. The sightings are in order.
std::optional<std::size_t> blame(const Trace& trace, const std::vector<Sighting>& sightings);

}  // namespace tensorcas::capture
