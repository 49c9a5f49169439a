#include "clients/cache/explain.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <sstream>

#include "clients/cache/entry_node.h"
#include "clients/cache/records.h"
#include "tensorcas/display.h"

namespace tensorcas::cache {
namespace {

using Lines = std::vector<std::string>;

Lines split(const std::string& text, char separator) {
  Lines parts;
  std::istringstream in(text);
  for (std::string part; std::getline(in, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

Lines without(Lines all, const Lines& others) {
  const std::set<std::string> set(others.begin(), others.end());
  std::erase_if(all, [&](const std::string& each) { return set.contains(each); });
  return all;
}

/// Of a long line, such as a CPU's features, only the words that its counterpart lacks.
std::string shortened(const std::string& line, const Lines& others) {
  constexpr std::size_t kLongest = 200;
  const std::string field = line.substr(0, line.find(':') + 1);
  const auto other =
      std::ranges::find_if(others, [&](auto& each) { return each.starts_with(field); });
  if (line.size() <= kLongest || field.empty() || other == others.end())
    return line.substr(0, kLongest);
  std::string words = field + " ...";
  for (const std::string& word : without(split(line, ' '), split(*other, ' '))) words += " " + word;
  return words.substr(0, kLongest);
}

/// Those with the same key, if there are any. Last used first.
std::vector<Listed> candidates_for(const Store& store, const Key& key, std::int64_t before_ns) {
  constexpr std::size_t kMostCandidates = 200;
  std::vector<Listed> candidates;
  for (const std::string& prefix :
       {prefix_of(key), prefix_of(key.cache, key.text), prefix_of(key.cache)}) {
    const std::vector<NameRecord> records = store.list(prefix, kEntries);
    for (const NameRecord& record : records | std::views::reverse) {
      Listed listed = listing_of(record);
      if (listed.made_at_ns < before_ns) candidates.push_back(std::move(listed));
      if (candidates.size() == kMostCandidates) break;
    }
    if (!candidates.empty()) break;
  }
  return candidates;
}

}  // namespace

Explanation explain_miss(const Store& store, const Key& key, const std::string& details,
                         std::int64_t at_ns) {
  const Lines wanted = split(key.context + "\n" + details, '\n');
  const auto distance = [](const Explanation& each) {
    return each.had.size() + each.wanted.size();
  };
  Explanation best;
  Reader reader = store.reader();
  for (const Listed& listed : candidates_for(store, key, at_ns)) {
    const std::optional<Item> item = read_entry(reader, name_of(listed), Parts::kDescription);
    if (!item) continue;
    const Lines had = split(item->key.context + "\n" + item->entry.details, '\n');
    Explanation next{listed, without(had, wanted), without(wanted, had)};
    if (listed.key == key.text && item->key.context == key.context)
      next = {listed, {"variant: " + item->entry.variant}};
    if (!best.nearest || distance(next) < distance(best)) best = std::move(next);
  }
  return best;
}

std::string Explanation::text(const Key& key) const {
  constexpr std::size_t kMostShown = 12;
  std::string text = escape(key.cache) + " " + escape(key.text) + ": ";
  if (!nearest) return text + "the cache had no entry of this kind\n";
  if (nearest->key != key.text) {
    text += "the nearest entry, " + escape(nearest->key) + ", has another key\n";
  } else {
    text += wanted.empty() ? "its variants did not fit, or were damaged\n"
                           : "it was there for another context\n";
  }
  const auto show = [&](const std::string& label, const Lines& lines, const Lines& others) {
    for (const std::string& line : lines | std::views::take(kMostShown))
      text += label + escape(shortened(line, others)) + "\n";
    if (lines.size() > kMostShown)
      text += label + "and " + std::to_string(lines.size() - kMostShown) + " more lines\n";
  };
  show("  had     ", had, wanted);
  show("  wanted  ", wanted, had);
  return text;
}

}  // namespace tensorcas::cache
