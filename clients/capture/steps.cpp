#include "clients/capture/steps.h"

#include <fmt/format.h>

#include <charconv>
#include <map>
#include <set>

#include "support/text.h"

namespace tensorcas::capture {
namespace {

constexpr const char* kDigits = "0123456789";

using StepAndRank = std::pair<std::string, std::optional<std::uint64_t>>;

std::optional<std::uint64_t> rank_named_by(std::string_view part) {
  if (!part.starts_with("rank")) return std::nullopt;
  part.remove_prefix(part.find_first_of("-_", 4) == 4 ? 5 : 4);
  std::uint64_t rank = 0;
  const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), rank);
  return error == std::errc() && end == part.data() + part.size() ? std::optional(rank)
                                                                  : std::nullopt;
}

StepAndRank place_in_run(std::string_view name, const std::string& run) {
  name.remove_prefix(std::min(name.find_first_not_of("/-_. ", run.size()), name.size()));
  StepAndRank place;
  while (!name.empty()) {
    const std::string_view part = name.substr(0, name.find('/'));
    if (const auto rank = rank_named_by(part)) {
      place.second = rank;
    } else {
      place.first.append(place.first.empty() ? "" : "/").append(part);
    }
    name.remove_prefix(std::min(part.size() + 1, name.size()));
  }
  return place;
}

std::vector<std::uint64_t> numbers_in(const std::string& step) {
  std::vector<std::uint64_t> numbers;
  for (auto at = step.find_first_of(kDigits); at != std::string::npos;) {
    const char* end =
        std::from_chars(&step[at], step.data() + step.size(), numbers.emplace_back(UINT64_MAX)).ptr;
    at = step.find_first_of(kDigits, end - step.data());
  }
  return numbers;
}

std::vector<NameRecord> some_fingerprints_of(const RunInStore& run) {
  std::vector<NameRecord> records = fingerprints_of(run.store, run.name);
  if (!records.empty()) return records;
  std::set<std::string> runs;
  for (const NameRecord& each : run.store.list("", kFingerprints))
    runs.insert(each.name.text.substr(0, each.name.text.find('/')));
  const std::string near = suggest(run.name, {runs.begin(), runs.end()});
  throw NotFoundError(fmt::format(
      "the store {} has no fingerprints of {}{}", quote(run.store.location()), quote(run.name),
      near.empty() ? "; name two runs from ls --fingerprints, or two traces from ls --traces"
                   : near));
}

}  // namespace

bool are_traces(const RunInStore& first, const RunInStore& second) {
  for (const RunInStore* run : {&first, &second}) {
    if (run->name.empty()) throw InvalidArgumentError("a name is empty; name two runs or traces");
  }
  const bool first_is = first.store.contains(first.name, kTraces);
  if (first_is == second.store.contains(second.name, kTraces)) return first_is;
  const RunInStore& other = first_is ? second : first;
  if (fingerprints_of(other.store, other.name).empty())
    other.store.reader().resolve({kTraces, other.name});  // It names the traces that are near.
  return false;
}

PairedRuns pair_fingerprints(const RunInStore& first, const RunInStore& second) {
  const std::vector<NameRecord> ours = some_fingerprints_of(first);
  std::map<StepAndRank, Address> theirs;
  for (const NameRecord& each : some_fingerprints_of(second))
    theirs[place_in_run(each.name.text, second.name)] = each.address;

  // Steps with the same numbers, such as "5/forward" and "5/backward", keep the order of saving.
  // One without a number, such as "start" or "end", stays behind the step that was saved before it.
  using Order = std::pair<std::vector<std::uint64_t>, std::size_t>;
  std::map<std::string, Order> orders;
  std::map<std::pair<Order, std::optional<std::uint64_t>>, FingerprintPair> sorted;
  std::vector<std::uint64_t> numbers;
  for (const NameRecord& each : ours) {
    const StepAndRank place = place_in_run(each.name.text, first.name);
    const auto& [step, rank] = place;
    if (auto own = numbers_in(step); !own.empty()) numbers = std::move(own);
    const Order& order = orders.try_emplace(step, numbers, orders.size()).first->second;
    if (const auto other = theirs.find(place); other != theirs.end())
      sorted[{order, rank}] = {step, rank, {each.address, other->second}};
  }
  if (sorted.empty()) {
    throw NotFoundError(fmt::format(
        "{} and {} have no step and rank in common; name fingerprints by run and step, as in "
        "'run-a/500' and 'run-b/500', and compare runs with the same ranks",
        quote(first.name), quote(second.name)));
  }
  PairedRuns paired{.unpaired = {ours.size() - sorted.size(), theirs.size() - sorted.size()}};
  for (auto& [order, pair] : sorted) paired.pairs.push_back(std::move(pair));
  return paired;
}

}  // namespace tensorcas::capture
