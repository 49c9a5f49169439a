// Compares two runs' fingerprints step by step, and judges what differed first.

#include <fmt/format.h>

#include <map>
#include <set>
#include <unordered_map>

#include "clients/capture/fingerprint_nodes.h"
#include "clients/capture/steps.h"
#include "support/progress.h"
#include "tensorcas/display.h"

namespace tensorcas::capture {
namespace {

/// Reads one run's fingerprints in order, many at a time.
class FingerprintReader {
 public:
  struct Loaded {
    Fingerprint fingerprint;
    const FingerprintKeys& keys;
  };

  FingerprintReader(const Store& store, const PairedRuns& runs, std::size_t side)
      : reader_(store.reader()) {
    for (const FingerprintPair& pair : runs.pairs) addresses_.push_back(pair.nodes[side]);
  }

  /// The result lasts until the next call.
  Loaded next() {
    constexpr std::size_t kAtATime = 256;
    if (position_ % kAtATime == 0) {
      const auto rest = std::span(addresses_).subspan(position_);
      nodes_ = reader_.nodes(rest.first(std::min(rest.size(), kAtATime)));
      keys_.clear();
    }
    Fingerprint fingerprint = Fingerprint::from_node(nodes_[position_++ % kAtATime]);
    const auto [keys, is_new] = keys_.try_emplace(fingerprint.keys);
    if (is_new) keys->second = FingerprintKeys::from_node(reader_.node(fingerprint.keys));
    if (keys->second.keys.size() != fingerprint.digests.size())
      throw CorruptError("a fingerprint is malformed: it has too many or too few digests");
    return {std::move(fingerprint), keys->second};
  }

 private:
  Reader reader_;
  std::vector<Address> addresses_;
  std::size_t position_ = 0;
  std::vector<Node> nodes_;
  std::map<Address, FingerprintKeys> keys_;
};

/// What the ranks of one step show.
struct StepFindings {
  std::vector<DifferingTensor> tensors{};
  std::set<Role> compared{};
  std::set<Role> differing{};
  bool data_shapes_differ = false;
  std::array<std::string, 2> environments{};

  void add(const FingerprintReader::Loaded& ours, const FingerprintReader::Loaded& theirs,
           std::optional<std::uint64_t> rank) {
    const auto note = [&](const FingerprintKeys::Key& key, std::optional<std::size_t> only_in) {
      // A resumed run has no gradients yet, one on the CPU no generator on a GPU, and another
      // version of an optimizer has other settings.
      if (only_in &&
          (key.role == Role::kGradient || key.role == Role::kRandom || key.role == Role::kSetting))
        return;
      tensors.push_back({key.text, key.role, rank, only_in});
      differing.insert(key.role);
    };
    std::unordered_map<std::string_view, ShortDigest> unmatched;
    for (std::size_t i = 0; i < theirs.keys.keys.size(); ++i)
      unmatched[theirs.keys.keys[i].text] = theirs.fingerprint.digests[i];
    for (std::size_t i = 0; i < ours.keys.keys.size(); ++i) {
      const FingerprintKeys::Key& key = ours.keys.keys[i];
      if (const auto other = unmatched.extract(key.text)) {
        compared.insert(key.role);
        if (other.mapped() != ours.fingerprint.digests[i]) note(key, std::nullopt);
      } else {
        note(key, 0);
      }
    }
    for (const FingerprintKeys::Key& key : theirs.keys.keys) {
      if (unmatched.contains(key.text)) note(key, 1);
    }
    data_shapes_differ |= ours.fingerprint.data_shapes != theirs.fingerprint.data_shapes;
    if (environments[0] == environments[1])
      environments = {ours.keys.environment, theirs.keys.environment};
  }
};

std::pair<Cause, const char*> judge_step(const StepFindings& step, bool follows_agreement) {
  const auto differs = [&](Role role) { return step.differing.contains(role); };
  // A batch may be drawn from the generator, but one of another shape also draws other amounts.
  if (differs(Role::kRandom) && !(differs(Role::kData) && step.data_shapes_differ))
    return {Cause::kRandom, "The random state differed first."};
  if (differs(Role::kData)) return {Cause::kData, "The data differed first."};
  if (differs(Role::kSetting)) return {Cause::kSetting, "A setting differed first."};
  if (!follows_agreement && (differs(Role::kWeight) || differs(Role::kOptimizer))) {
    return {
        Cause::kStart,
        "Either the runs began with different states, or the arithmetic differed first. To tell "
        "which, take a fingerprint before the first step."};
  }
  if (!step.compared.contains(Role::kData)) {
    return {Cause::kUnknown,
            "Either the data or the arithmetic differed first. To tell which, add the batch to the "
            "fingerprints, under the key 'batch'."};
  }
  return {Cause::kArithmetic,
          "The arithmetic differed first. To find the op, record this step in both runs with "
          "digests=True, and compare the two traces."};
}

std::string list_tensors(const std::vector<DifferingTensor>& tensors,
                         const std::array<std::string, 2>& runs) {
  constexpr std::size_t kMostForARole = 4;
  std::map<Role, std::size_t> totals;
  for (const DifferingTensor& each : tensors) ++totals[each.role];
  std::map<Role, std::size_t> shown;
  std::string text;
  for (const auto& [key, role, rank, only_in] : tensors) {
    if (++shown[role] > kMostForARole) continue;
    text += fmt::format("  {:<9}  {}", name_of(role), escape(key));
    if (rank) text += fmt::format(", on rank {}", *rank);
    if (only_in) text += ", only in " + runs[*only_in];
    if (shown[role] == kMostForARole && totals[role] > kMostForARole)
      text += fmt::format(", and {} more", totals[role] - kMostForARole);
    text += '\n';
  }
  return text;
}

std::string step_label(const std::string& step) {
  if (step.empty()) return "the fingerprint";
  return (step.starts_with("step") ? "" : "step ") + escape(step);
}

void report_step(StepDivergence& result, StepFindings step,
                 const std::array<std::string, 2>& runs) {
  const auto [cause, verdict] = judge_step(step, result.last_agreed.has_value());
  result.cause = cause;
  result.tensors = std::move(step.tensors);
  std::ranges::stable_sort(result.tensors, {}, &DifferingTensor::role);
  result.text =
      fmt::format("{} and {} diverge at {}. {}\n{}{}\n", runs[0], runs[1], step_label(*result.step),
                  result.last_agreed ? "They last agree at " + step_label(*result.last_agreed) + "."
                                     : "They have no earlier step in common.",
                  list_tensors(result.tensors, runs), verdict);
  if (step.environments[0] != step.environments[1]) {
    for (const std::size_t side : {0, 1})
      result.text += fmt::format("{} ran with {}.\n", runs[side], escape(step.environments[side]));
  }
}

}  // namespace

const char* name_of(Cause cause) {
  constexpr std::array kNames{"none",  "random", "data",      "setting", "arithmetic",
                              "start", "input",  "other-ops", "unknown"};
  return kNames.at(static_cast<std::size_t>(cause));
}

StepDivergence find_diverging_step(const RunInStore& first, const RunInStore& second,
                                   const Hooks& hooks) {
  const PairedRuns paired = pair_fingerprints(first, second);
  const std::array runs{quote(first.name), quote(second.name)};
  FingerprintReader ours(first.store, paired, 0);
  FingerprintReader theirs(second.store, paired, 1);
  Progress progress(hooks);
  StepDivergence result;
  for (auto pair = paired.pairs.begin(); pair != paired.pairs.end(); progress.advance(0)) {
    const std::string& step = pair->step;
    StepFindings findings;
    for (; pair != paired.pairs.end() && pair->step == step; ++pair)
      findings.add(ours.next(), theirs.next(), pair->rank);
    if (!findings.tensors.empty()) {
      result.step = step;
      report_step(result, std::move(findings), runs);
      return result;
    }
    result.last_agreed = step;
    ++result.agreed_steps;
  }
  result.text = fmt::format("{} and {} agree in {}.\n", runs[0], runs[1],
                            result.agreed_steps == 1
                                ? "the one step that both have"
                                : fmt::format("all {} steps that both have", result.agreed_steps));
  for (const std::size_t side : {0, 1}) {
    if (paired.unpaired[side] > 0)
      result.text +=
          fmt::format("Fingerprints only in {}: {}.\n", runs[side], paired.unpaired[side]);
  }
  return result;
}

}  // namespace tensorcas::capture
