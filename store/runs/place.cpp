#include <algorithm>
#include <span>

#include "store/runs/spelling.h"
#include "tensorcas/runs.h"

namespace tensorcas {
namespace {

/// Whether a folder is one checkpoint, given the parts of a name below it. It is a run instead if
/// those count steps of their own, as in "epoch-2/step-500" or "sweep/3/best".
bool is_one_checkpoint(const Spelling& folder, std::span<const Spelling> below) {
  const bool counts = folder.counts_progress();
  if (!counts && !folder.is_only_a_number() && !folder.has_role()) return false;
  return std::ranges::none_of(below, [&](const Spelling& part) {
    if (part.step() && part.step() == folder.step() && part.counts_progress()) return false;
    return counts ? part.counts_progress() : part.has_changing_number() || part.has_role();
  });
}

}  // namespace

RunPlace place_of(std::string_view name) {
  std::vector<Spelling> parts;
  std::vector<std::size_t> ends;
  for (std::size_t begin = 0; begin <= name.size(); begin = ends.back() + 1) {
    ends.push_back(std::min(name.find('/', begin), name.size()));
    parts.emplace_back(name.substr(begin, ends.back() - begin));
  }
  std::size_t last = 0;
  while (last + 1 < parts.size() &&
         !is_one_checkpoint(parts[last], std::span(parts).subspan(last + 1))) {
    ++last;
  }
  const Spelling& own = parts[last];
  RunPlace place{.checkpoint = std::string(name.substr(0, ends[last])),
                 .step = own.step(),
                 .step_is_in_doubt = own.step_is_in_doubt(),
                 .is_named_like_a_checkpoint = own.has_changing_number() || own.has_role()};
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
         Spelling(name.substr(begin, end - begin)).run_name_may_end_at(prefix.size() - begin);
}

}  // namespace tensorcas
