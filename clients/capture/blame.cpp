// A healthy model has non-finite intermediates, so the first one in a run means nothing. Each piece
// of memory carries the op that its badness goes back to, and only an output's counts.
#include <cmath>
#include <map>

#include "clients/capture/walk.h"
#include "support/boxes.h"
#include "tensorcas/minify.h"

namespace tensorcas::capture {
namespace {

struct Taint {
  bool has_nan = false;
  /// Nothing for what comes from an input or a literal.
  std::optional<std::size_t> culprit{};
};

/// That of a result of the op, from those of the memory that it reads.
Taint passed_on(std::size_t position, const Op& op, const std::vector<Taint>& read, bool has_nan) {
  for (const Taint& taint : read) {
    if (has_nan && taint.has_nan) return {true, taint.culprit.value_or(position)};
  }
  for (const Taint& taint : read) {
    if (taint.culprit) return {has_nan, taint.culprit};
  }
  bool is_given = !read.empty();
  for_each<double>(op.arguments,
                   [&](double literal) { is_given = is_given || std::isinf(literal); });
  return {has_nan, has_nan || !is_given ? std::optional(position) : std::nullopt};
}

}  // namespace

std::optional<std::size_t> blame(const Trace& trace, const std::vector<Sighting>& sightings) {
  const auto memory_of = [&](ValueId value) { return trace.values.at(value).memory; };
  const auto size_of = [&](ValueId id) { return volume_of({{}, trace.values[id].layout.shape}); };
  std::map<ValueId, Taint> taints;
  auto next = sightings.begin();
  for (; next != sightings.end() && !next->op; ++next)
    taints[memory_of(next->value)].has_nan |= next->has_nan;

  for (std::size_t position = 0; position < trace.ops.size(); ++position) {
    const Op& op = trace.ops[position];
    std::vector<Taint> read;
    for (const ValueId value : op.reads()) {
      if (const auto taint = taints.find(memory_of(value)); taint != taints.end())
        read.push_back(taint->second);
    }
    for (const ValueId value : op.writes) {
      if (size_of(value) >= size_of(memory_of(value))) taints.erase(memory_of(value));
    }
    for (; next != sightings.end() && next->op == position; ++next) {
      if (!leaves_uninitialised(op))
        taints[memory_of(next->value)] = passed_on(position, op, read, next->has_nan);
    }
  }
  for (const Output& output : trace.outputs) {
    const auto taint = taints.find(memory_of(output.value));
    if (taint != taints.end() && taint->second.culprit) return taint->second.culprit;
  }
  return std::nullopt;
}

}  // namespace tensorcas::capture
