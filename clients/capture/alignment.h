#pragma once

// This aligns the ops of two traces. Two ops are partners if they are the same op with the same
// arguments and the same input digests, wherever they stand. So no number of additional or
// reordered ops can put the traces out of step.

#include <unordered_map>

#include "tensorcas/diverge.h"

namespace tensorcas::capture {

/// One of the two traces. The vectors have an element for each op, and only ops with digests count.
struct AlignedTrace {
  explicit AlignedTrace(const Trace& source);

  const Trace& trace;
  std::vector<Operands> operands;
  /// The op's name, and its arguments that are no tensors.
  std::vector<std::string> calls;
  /// The call, and the shapes and exact digests of its inputs.
  std::vector<Address> keys;
  std::unordered_map<Address, std::vector<std::size_t>> positions_by_key;
  std::vector<std::optional<std::size_t>> partners;
  /// The ops without a partner that gave values which the other trace never had.
  std::vector<std::size_t> strays;

  /// The last op before that position that made or changed the value's memory.
  std::optional<std::size_t> writer_of(ValueId value, std::size_t before) const;
};

/// An op of the first trace and one of the second.
using OpPair = std::array<std::size_t, 2>;

class Alignment {
 public:
  Alignment(const Trace& first, const Trace& second);

  const AlignedTrace& operator[](std::size_t side) const { return sides_.at(side); }

  bool results_differ(OpPair pair) const;
  /// Whether they are the same op in the same place of the model, whatever their inputs.
  bool look_alike(OpPair pair) const;

  /// The first partners whose results differ.
  std::optional<OpPair> first_differing_partners() const;
  /// The first strays that look alike, among those before the limits.
  std::optional<OpPair> first_alike_strays(OpPair limits) const;

 private:
  void match(const std::vector<std::size_t>& ours, std::vector<std::size_t> theirs);
  void find_strays(std::size_t side);

  std::array<AlignedTrace, 2> sides_;
};

}  // namespace tensorcas::capture
