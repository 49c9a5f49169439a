// Finds the first difference between two aligned traces, follows it back to its cause, and says so.

#include <fmt/format.h>

#include "clients/capture/alignment.h"
#include "clients/capture/walk.h"
#include "tensorcas/display.h"

namespace tensorcas::capture {
namespace {

using Positions = std::array<std::optional<std::size_t>, 2>;

class CauseFinder {
 public:
  explicit CauseFinder(const Alignment& alignment) : sides_(alignment) {}

  OpDivergence find() const {
    const std::optional<OpPair> partners = sides_.first_differing_partners();
    if (const auto strays = sides_.first_alike_strays(partners.value_or(kEnds)))
      return follow_back(*strays);
    if (partners) return follow_back(*partners);
    if (!sides_[0].strays.empty() && !sides_[1].strays.empty())
      return {Cause::kOtherOps, {sides_[0].strays.front(), sides_[1].strays.front()}};
    return compare_outputs();
  }

 private:
  static constexpr OpPair kEnds{SIZE_MAX, SIZE_MAX};

  /// From two ops that gave different results.
  OpDivergence follow_back(OpPair pair) const {
    while (true) {
      const Positions here{pair[0], pair[1]};
      const std::vector<Operand>& ours = sides_[0].operands[pair[0]].reads;
      const std::vector<Operand>& theirs = sides_[1].operands[pair[1]].reads;
      if (ours.size() != theirs.size()) return {Cause::kOtherOps, here};
      const std::optional<std::size_t> read = first_differing(ours, theirs);
      if (!read) return {judge_same_inputs(pair), here};
      const Positions writers{sides_[0].writer_of(ours[*read].value, pair[0]),
                              sides_[1].writer_of(theirs[*read].value, pair[1])};
      if (!writers[0] && !writers[1]) return blame_input(here, ours[*read].value);
      if (!ours[*read].is_exact || !theirs[*read].is_exact) return {Cause::kUnknown, here};
      if (!writers[0] || !writers[1] || !are_differing_twins({*writers[0], *writers[1]}))
        return blame_writers(writers, here, {ours[*read].value, theirs[*read].value});
      pair = {*writers[0], *writers[1]};
    }
  }

  /// An exact one, if there is one.
  static std::optional<std::size_t> first_differing(const std::vector<Operand>& ours,
                                                    const std::vector<Operand>& theirs) {
    std::optional<std::size_t> found;
    for (std::size_t i = 0; i < ours.size(); ++i) {
      if (ours[i].digest == theirs[i].digest) continue;
      if (ours[i].is_exact && theirs[i].is_exact) return i;
      found = found.value_or(i);
    }
    return found;
  }

  bool are_differing_twins(OpPair pair) const {
    return sides_[0].trace.ops[pair[0]].digests && sides_[1].trace.ops[pair[1]].digests &&
           sides_.look_alike(pair) && sides_.results_differ(pair);
  }

  Cause judge_same_inputs(OpPair pair) const {
    if (sides_[0].calls[pair[0]] != sides_[1].calls[pair[1]]) return Cause::kSetting;
    bool is_blind = std::ranges::any_of(sides_[0].operands[pair[0]].reads, [](const Operand& each) {
      return !each.is_exact && each.digest == ShortDigest{};
    });
    for_each<Argument::Symbol>(sides_[0].trace.ops[pair[0]].arguments,
                               [&](const auto& each) { is_blind |= each.kind == "unsupported"; });
    if (is_blind) return Cause::kUnknown;
    // An op such as zeros_like() depends on a shape alone.
    return sides_[0].keys[pair[0]] == sides_[1].keys[pair[1]] ? Cause::kArithmetic
                                                              : Cause::kSetting;
  }

  OpDivergence blame_input(const Positions& readers, ValueId value) const {
    const Trace& trace = sides_[0].trace;
    if (trace.ops[*readers[0]].rng_state == value) return {Cause::kRandom, readers};
    OpDivergence result{Cause::kInput, readers};
    for (const Input& input : trace.inputs) {
      if (input.value == value ||
          (!result.input && trace.values[input.value].memory == trace.values[value].memory))
        result.input = input.name;
    }
    return result;
  }

  /// For values that differ although no two ops that look alike made them so.
  OpDivergence blame_writers(const Positions& writers, const Positions& readers,
                             std::array<ValueId, 2> values) const {
    Positions additional;
    for (const std::size_t side : {0, 1}) {
      if (!writers[side]) continue;
      if (!sides_[side].trace.ops[*writers[side]].digests) return {Cause::kUnknown, readers};
      if (!sides_[side].partners[*writers[side]]) additional[side] = writers[side];
    }
    const bool writers_agree =
        writers[0] && writers[1] && sides_.look_alike({*writers[0], *writers[1]});
    if (!writers_agree && (additional[0] || additional[1])) return {Cause::kOtherOps, additional};
    const bool are_the_same_view = writers_agree && sides_[0].trace.values[values[0]].layout ==
                                                        sides_[1].trace.values[values[1]].layout;
    return {are_the_same_view ? Cause::kUnknown : Cause::kOtherOps, readers};
  }

  /// An additional op at the end, or a write past PyTorch, may change what no later op reads.
  OpDivergence compare_outputs() const {
    const Trace& ours = sides_[0].trace;
    const Trace& theirs = sides_[1].trace;
    for (const Output& our : ours.outputs) {
      const auto their = std::ranges::find(theirs.outputs, our.name, &Output::name);
      const bool is_numbered = our.name.starts_with('%') || our.name.starts_with("input ") ||
                               our.name.starts_with("leaf ");
      if (is_numbered || their == theirs.outputs.end() || our.digest.empty() ||
          their->digest.empty() || our.digest == their->digest ||
          !ours.values[our.value].layout.has_same_bytes_as(theirs.values[their->value].layout)) {
        continue;
      }
      const Positions writers{sides_[0].writer_of(our.value, ours.ops.size()),
                              sides_[1].writer_of(their->value, theirs.ops.size())};
      if (!writers[0] && !writers[1]) return {Cause::kInput, {}, our.name};
      return blame_writers(writers, writers, {our.value, their->value});
    }
    return {};
  }

  const Alignment& sides_;
};

std::string op_verdict(const OpDivergence& found) {
  switch (found.cause) {
    case Cause::kArithmetic:
      return "The arithmetic differed first: this op's inputs agree, and its results do not.";
    case Cause::kRandom:
      return "The random state differed first: this op drew from a generator in another state.";
    case Cause::kSetting:
      return "A setting differed first: this op got the same values, and another number or shape.";
    case Cause::kInput:
      return "The input " + quote(found.input.value_or("")) + " differs from the start.";
    case Cause::kOtherOps:
      return "The traces run other ops here, or the same op on other tensors.";
    default:
      return "No recorded op explains the difference here. Look for memory that is uninitialised "
             "or faulty, or that a collective, a raw pointer or a tensor without a digest feeds.";
  }
}

std::string report_op(const OpDivergence& found, const Alignment& sides,
                      const std::array<std::string, 2>& names) {
  std::string text = fmt::format("{} and {} diverge.\n", names[0], names[1]);
  std::array<std::uint32_t, 2> threads{};
  for (const std::size_t side : {0, 1}) {
    if (!found.ops[side]) continue;
    threads[side] = sides[side].operands[*found.ops[side]].threads;
    text += fmt::format("  op {} of {}: {}\n", *found.ops[side], names[side],
                        describe(sides[side].trace.ops[*found.ops[side]]));
  }
  text += op_verdict(found) + '\n';
  if (found.cause != Cause::kArithmetic) return text;
  if (threads[0] != threads[1])
    text += fmt::format("The thread count was {} in {}, and {} in {}.\n", threads[0], names[0],
                        threads[1], names[1]);
  for (const std::size_t side : {0, 1}) {
    for (const std::string& note : sides[side].trace.notes) {
      if (std::ranges::count(sides[1 - side].trace.notes, note) == 0)
        text += fmt::format("{}: {}.\n", names[side], escape(note));
    }
  }
  return text + "To get it as a script, run tensorcas repro on one trace, --against the other.\n";
}

std::string report_agreement(const OpDivergence& found, const Alignment& sides,
                             const std::array<std::string, 2>& names) {
  std::string text = fmt::format("{} and {} agree. Ops that both have: {}.\n", names[0], names[1],
                                 found.agreed_ops);
  for (const std::size_t side : {0, 1}) {
    const std::uint64_t count = std::ranges::count_if(
        sides[side].trace.ops, [](const Op& op) { return op.digests.has_value(); });
    if (count > found.agreed_ops)
      text += fmt::format("Ops only in {}: {}.\n", names[side], count - found.agreed_ops);
  }
  return text;
}

}  // namespace

OpDivergence find_diverging_op(const Trace& first, const Trace& second,
                               const std::array<std::string, 2>& names) {
  check_has_digests(first, names[0]);
  check_has_digests(second, names[1]);
  const Alignment sides(first, second);
  OpDivergence found = CauseFinder(sides).find();
  for (std::size_t i = 0; i < first.ops.size(); ++i) {
    const std::optional<std::size_t> partner = sides[0].partners[i];
    if (partner && !sides.results_differ({i, *partner})) ++found.agreed_ops;
  }
  const std::array quoted{quote(names[0]), quote(names[1])};
  found.text = found.cause == Cause::kNone ? report_agreement(found, sides, quoted)
                                           : report_op(found, sides, quoted);
  return found;
}

}  // namespace tensorcas::capture
