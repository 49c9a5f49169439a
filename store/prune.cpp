#include <algorithm>
#include <charconv>
#include <cmath>

#include "store/base/text.h"
#include "store/catalog.h"
#include "store/format/meta.h"
#include "store/format/reserve.h"

namespace tensorcas {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// Digits in the folders of the prefix, as in "run2/", are not a step.
std::optional<std::uint64_t> step_of(const NameRecord& record, const std::string& prefix) {
  const double step = meta_number(record.meta, "step").value_or(-1);
  if (step >= 0 && step < 0x1p63 && step == std::floor(step))
    return static_cast<std::uint64_t>(step);

  std::string_view name = std::string_view(record.name.text).substr(prefix.rfind('/') + 1);
  name = name.substr(0, name.find_last_of(kDigits) + 1);
  name.remove_prefix(name.find_last_not_of(kDigits) + 1);
  std::uint64_t number = 0;
  const bool parsed = std::from_chars(name.begin(), name.end(), number).ec == std::errc();
  return parsed ? std::optional(number) : std::nullopt;
}

/// The positions of the best records. They come newest first.
std::vector<std::size_t> best_of(std::span<const NameRecord> records, const KeepBest& rule) {
  std::vector<std::pair<double, std::size_t>> ranked;
  bool key_is_known = records.empty();
  for (std::size_t i = 0; i < records.size(); ++i) {
    const auto value = meta_number(records[i].meta, rule.key);
    key_is_known = key_is_known || value;
    if (value && !std::isnan(*value)) ranked.emplace_back(rule.highest ? -*value : *value, i);
  }
  if (!key_is_known) {
    throw InvalidArgumentError("nothing was pruned, because no snapshot has " + quote(rule.key) +
                               " in its meta; check the key, or save it as null until it is known");
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min<std::uint64_t>(ranked.size(), rule.count));
  std::vector<std::size_t> best;
  best.reserve(ranked.size());
  for (const auto& [value, position] : ranked) best.push_back(position);
  return best;
}

/// "run1" was surely meant as "run1/", and would take "run10/" with it.
void refuse_folder_without_slash(std::span<const NameRecord> records, const std::string& prefix) {
  if (prefix.empty() || prefix.ends_with('/')) return;
  const std::string folder = prefix + '/';
  const auto is_inside = [&](const NameRecord& each) { return each.name.text.starts_with(folder); };
  const auto outside = std::ranges::find_if_not(records, is_inside);
  if (outside == records.end() || std::ranges::none_of(records, is_inside)) return;
  throw InvalidArgumentError("nothing was pruned, because " + quote(prefix) + " also matches " +
                             quote(outside->name.text) + "; use " + quote(folder));
}

PruneResult plan(Catalog& catalog, const std::string& prefix, const PruneOptions& options) {
  const std::vector<NameRecord> records = catalog.names(kSnapshots, prefix);
  refuse_folder_without_slash(records, prefix);
  std::vector<bool> kept(records.size());
  if (options.keep_best.count > 0) {
    const std::vector<std::size_t> best = best_of(records, options.keep_best);
    for (const std::size_t i : best) kept[i] = true;
    if (best.empty() && options.keep_last == 0)
      kept.flip();  // No loss is known yet, or all are NaN.
  }
  PruneResult result;
  for (std::size_t i = records.size(); i-- > 0;) {
    const bool keep = kept[i] || i < options.keep_last ||
                      (options.keep_every > 0 &&
                       step_of(records[i], prefix).value_or(0) % options.keep_every == 0);
    (keep ? result.kept : result.removed).push_back(records[i].name.text);
  }
  return result;
}

}  // namespace

PruneResult Store::prune(const std::string& prefix, const PruneOptions& options) const {
  if (options.keep_last == 0 && options.keep_every == 0 && options.keep_best.count == 0) {
    throw InvalidArgumentError(
        "prune would keep nothing; give keep_last, keep_every or keep_best, or remove the names");
  }
  Catalog catalog(*ready());
  if (options.dry_run) return plan(catalog, prefix, options);

  repository_->check_writable();
  PruneResult result;
  with_reserve(*repository_->backend, [&] {
    catalog.commit([&] {
      result = plan(catalog, prefix, options);
      std::vector<Change> changes;
      for (const std::string& name : result.removed)
        changes.emplace_back(RemoveName{{kSnapshots, name}});
      return changes;
    });
  });
  return result;
}

}  // namespace tensorcas
