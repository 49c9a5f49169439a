#include <algorithm>
#include <span>

#include "store/runs/name_part.h"
#include "tensorcas/runs.h"

namespace tensorcas {
namespace {

/// Whether a folder is one checkpoint, given the parts of a name below it. It is a run instead if
/// those count steps of their own, as in "epoch-2/step-500" or "sweep/3/best".
bool is_one_checkpoint(const NamePart& folder, std::span<const NamePart> below) {
  const bool counts = folder.counts_progress();
  if (!counts && !folder.is_only_a_number() && !folder.has_role()) return false;
  return std::ranges::none_of(below, [&](const NamePart& part) {
    if (counts && (part.is_deepspeed_tag() || (part.step() && part.step() == folder.step()))) {
      return false;
    }
    if (!counts) return part.has_changing_number() || part.has_role();
    // A run's name may say how many epochs it has. Small numbers below it are probably parts.
    constexpr std::uint64_t kFewParts = 16;
    return part.counts_progress() ||
           (folder.counts_only_epochs() && (part.has_role() || part.step() > kFewParts));
  });
}

/// A cluster's job numbers are long and arbitrary. Steps that large are round, or have zeros
/// before.
bool may_be_a_job(const NamePart& folder, std::string_view text) {
  const std::uint64_t number = folder.step().value_or(0);
  return folder.is_only_a_number() && !text.starts_with('0') && number >= 1'000'000 &&
         number % 10 != 0 && number % 16 != 0;
}

}  // namespace

RunPlace place_of(std::string_view name) {
  std::vector<NamePart> parts;
  std::vector<std::size_t> ends;
  for (std::size_t begin = 0; begin <= name.size(); begin = ends.back() + 1) {
    ends.push_back(std::min(name.find('/', begin), name.size()));
    parts.emplace_back(name.substr(begin, ends.back() - begin));
  }
  std::size_t last = 0;
  for (; last + 1 < parts.size(); ++last) {
    if (last > 0 && parts[last - 1].names_a_sweep() && parts[last].is_only_a_number()) continue;
    if (is_one_checkpoint(parts[last], std::span(parts).subspan(last + 1))) break;
  }
  const NamePart& own = parts[last];
  RunPlace place{.checkpoint = std::string(name.substr(0, ends[last])),
                 .step = own.step(),
                 .step_is_in_doubt = own.step_is_in_doubt(),
                 .is_named_like_a_checkpoint = own.has_changing_number() || own.has_role()};
  if (last + 1 < parts.size() && may_be_a_job(own, name.substr(place.folder().size()))) {
    place.step.reset();
    place.step_is_in_doubt = true;
  }
  place.run = place.folder() + own.pattern();
  return place;
}

bool covers(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return false;
  if (prefix.empty() || !is_letter_or_digit(prefix.back()) || name.size() == prefix.size() ||
      name[prefix.size()] == '/') {
    return true;
  }
  const std::size_t begin = prefix.rfind('/') + 1;
  const std::size_t end = std::min(name.find('/', begin), name.size());
  return end >= place_of(name).checkpoint.size() &&
         NamePart(name.substr(begin, end - begin)).run_name_may_end_at(prefix.size() - begin);
}

}  // namespace tensorcas
