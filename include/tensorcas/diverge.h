#pragma once

// This header finds where two runs diverge: the step, from their fingerprints, and the op, from
// traces with digests. It compares digests alone, so it runs no op and needs no PyTorch.

#include <array>

#include "tensorcas/fingerprint.h"
#include "tensorcas/trace.h"

namespace tensorcas::capture {

/// What went first.
enum class Cause : std::uint8_t {
  kNone,  ///< The runs agree.
  kRandom,
  kData,
  kSetting,     ///< A learning rate, or an op's argument that is no tensor.
  kArithmetic,  ///< The same inputs gave another result.
  kStart,       ///< The weights differ in the first step that both runs have.
  kInput,       ///< The traces began with other values.
  kOtherOps,    ///< The traces ran other ops.
  kUnknown,     ///< The difference came in through something that has no digest.
};

/// "random", "other-ops" and so on.
const char* name_of(Cause cause);

/// One of the two runs. In what follows, index 0 stands for the first and 1 for the second.
struct RunInStore {
  Store store;
  std::string name;
};

/// Whether both are traces. Otherwise they are taken for runs with fingerprints. Throws
/// NotFoundError if one is a trace and the other is neither.
bool are_traces(const RunInStore& first, const RunInStore& second);

struct DifferingTensor {
  std::string key{};
  Role role = Role::kOther;
  std::optional<std::uint64_t> rank{};
  std::optional<std::size_t> only_in{};  ///< The run that has it, if the other lacks it.
};

struct StepDivergence {
  Cause cause = Cause::kNone;
  /// Steps are names without their run and their rank, such as "500".
  std::optional<std::string> step{};
  std::optional<std::string> last_agreed{};
  std::uint64_t agreed_steps = 0;
  std::vector<DifferingTensor> tensors{};  ///< In the order of their roles.
  std::string text{};                      ///< All of that, for people.
};

/// Compares the steps and ranks that both runs have, in the order of the numbers in their names.
/// Throws NotFoundError if there are none.
StepDivergence find_diverging_step(const RunInStore& first, const RunInStore& second,
                                   const Hooks& hooks = {});

struct OpDivergence {
  Cause cause = Cause::kNone;
  /// Positions in the two traces. One is missing if only the other trace has such an op.
  std::array<std::optional<std::size_t>, 2> ops{};
  std::optional<std::string>
      input{};  ///< The name of the input that differs, if that is the cause.
  std::uint64_t agreed_ops = 0;
  std::string text{};  ///< All of that, for people.
};

/// Finds the first op whose inputs agree and whose results do not, or else what gave an earlier op
/// other inputs. Ops that one trace has in addition count only if they change what the others read.
/// Throws InvalidArgumentError if a trace has no digests. The names are for the text.
OpDivergence find_diverging_op(const Trace& first, const Trace& second,
                               const std::array<std::string, 2>& names);

/// A tensor that an op read or gave in the recorded run.
struct Operand {
  ValueId value = 0;
  /// Zeros if it is unknown, or if the op does not look at the values.
  ShortDigest digest{};
  /// Otherwise it may hold uninitialised memory, so a difference need not mean anything.
  bool is_exact = false;
};

/// What a replay of an op has to find. An op without digests has no operands.
struct Operands {
  std::vector<Operand> reads{};
  std::vector<Operand> effects{};
  std::uint32_t threads = 0;
};

/// One for each op.
std::vector<Operands> operands_of(const Trace& trace);
/// Throws InvalidArgumentError, which says how to record them, unless an op has digests.
void check_has_digests(const Trace& trace, const std::string& name);

}  // namespace tensorcas::capture
