#include "clients/structure/load_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "clients/structure/conversion.h"
#include "clients/structure/structure.h"
#include "tensorcas/display.h"

namespace tensorcas::structure {
namespace {

std::string problem_at(const KeyPath& path, const std::string& problem) {
  return (path.empty() ? "it" : quote(to_string(path))) + " " + problem;
}

std::string as_tuple(const std::vector<std::int64_t>& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

/// Empty if the source can overwrite the target.
std::string misfit(const Target& target, const Source& source, const LoadPlan::Options& options) {
  const Layout& ours = target.layout;
  const Layout& saved = source.layout;
  if (source.box && !source.box->lies_within(saved.shape))
    return "is a block that lies outside the saved " + describe(saved);
  const std::vector<std::int64_t>& shape = source.box ? source.box->sizes : saved.shape;
  if (ours.shape != shape) {
    return fmt::format("has shape {}, but was saved with {}{}", as_tuple(ours.shape),
                       as_tuple(shape),
                       options.skips_resized.has_value() ? "; strict=False skips it" : "");
  }
  const bool could_cast =
      options.casts.has_value() && is_floating(ours.dtype) && is_floating(saved.dtype);
  if (ours.dtype != saved.dtype && !options.converts && !(could_cast && options.casts == true)) {
    return "has dtype " + ours.dtype.name + ", but was saved with " + escape(saved.dtype.name) +
           (could_cast ? "; cast=True converts it" : "");
  }
  if (!target.storage || ours.extent() == 0) return "";
  if (ours.offset + ours.extent() > target.storage->size)
    return "reaches past its storage, which was freed or resized";
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && ours.strides[d] == 0 && saved.strides[d] != 0)
      return "is expanded, so its elements share memory";
  }
  return "";
}

}  // namespace

std::vector<std::optional<std::size_t>> LoadPlan::match(const KeyPath& path,
                                                        std::span<const Key> wanted,
                                                        std::span<const Key> saved) {
  std::multimap<Key, std::size_t> unclaimed;
  for (std::size_t i = 0; i < saved.size(); ++i) unclaimed.emplace(saved[i], i);
  const auto claim = [&](const Key& key) -> std::optional<std::size_t> {
    const auto found = unclaimed.lower_bound(key);
    if (found == unclaimed.end() || found->first != key) return std::nullopt;
    return unclaimed.extract(found).mapped();
  };
  std::vector<std::optional<std::size_t>> positions(wanted.size());
  std::ranges::transform(wanted, positions.begin(), claim);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!positions[i]) positions[i] = claim(twin_of(wanted[i]).value_or(wanted[i]));
  }

  std::set<std::size_t> unexpected;
  for (const auto& [key, position] : unclaimed) unexpected.insert(position);
  const std::string prefix = path.empty() ? "" : to_string(path) + "/";
  for (const std::size_t i : unexpected) unexpected_keys_.push_back(prefix + to_string({saved[i]}));
  return positions;
}

void LoadPlan::add_missing(KeyPath path, std::optional<Target> tensor) {
  missing_.push_back({std::move(path), std::move(tensor)});
}

std::size_t LoadPlan::add_target(KeyPath path, Target target) {
  paths_.push_back(std::move(path));
  transfers_.push_back({std::move(target)});
  return transfers_.size() - 1;
}

void LoadPlan::set_target(std::size_t number, Target target) {
  transfers_.at(number).target = std::move(target);
}

void LoadPlan::set_source(std::size_t number, Source source) {
  Transfer& transfer = transfers_.at(number);
  if (options_.skips_resized == true && !source.box &&
      transfer.target.layout.shape != source.layout.shape) {
    mismatched_keys_.push_back(to_string(paths_[number]));
  } else {
    transfer.source = std::move(source);
  }
}

void LoadPlan::add_problem(const KeyPath& path, const std::string& problem) {
  problems_.push_back(problem_at(path, problem));
}

std::vector<std::string> LoadPlan::missing_keys() const {
  if (missing_.empty()) return {};
  std::set<View> filled;
  for (const Transfer& transfer : transfers_) {
    if (std::optional<View> view = view_of(transfer.target)) filled.insert(*std::move(view));
  }
  std::vector<std::string> keys;
  for (const auto& [path, tensor] : missing_) {
    const std::optional<View> view = tensor ? view_of(*tensor) : std::nullopt;
    if (!view || !filled.contains(*view)) keys.push_back(to_string(path));
  }
  return keys;
}

void LoadPlan::check(const std::string& advice) const {
  const auto tensor = std::ranges::find_if(missing_, [](const Missing& m) { return !!m.tensor; });
  if (transfers_.empty() && tensor != missing_.end()) {
    throw InvalidArgumentError(
        fmt::format("{} has none of the target's tensors, such as {}, so nothing was written; {}",
                    origin_, quote(to_string(tensor->path)), advice));
  }

  if (!transfers_.empty() && mismatched_keys_.size() == transfers_.size()) {
    throw InvalidArgumentError(fmt::format(
        "{} has another shape for each of the target's tensors, such as {}, so nothing was "
        "written; compare the shapes with info()",
        origin_, quote(mismatched_keys_.front())));
  }

  std::vector<std::string> problems = problems_;
  for (std::size_t i = 0; i < transfers_.size(); ++i) {
    const auto& [target, source] = transfers_[i];
    const std::string problem = source ? misfit(target, *source, options_) : "";
    if (!problem.empty()) problems.push_back(problem_at(paths_[i], problem));
  }
  const std::size_t misfits = problems.size();
  if (options_.strict) {
    for (const auto& key : missing_keys()) problems.push_back(quote(key) + " was not saved");
    for (const auto& key : unexpected_keys_)
      problems.push_back(quote(key) + " is not in the target");
  }
  if (problems.empty()) return;

  constexpr std::size_t kMostShown = 8;
  std::string message =
      origin_ + " does not fit the target, so nothing was written" +
      (problems.size() > misfits ? " (strict=False allows different keys):" : ":");
  for (std::size_t i = 0; i < std::min(problems.size(), kMostShown); ++i)
    message += "\n  " + problems[i];
  if (problems.size() > kMostShown)
    message += fmt::format("\n  and {} more", problems.size() - kMostShown);
  throw InvalidArgumentError(message);
}

std::vector<Batch> LoadPlan::batches() const {
  check();
  return plan_batches(transfers_);
}

std::string advice_for_other_keys(std::span<const Key> wanted, Ref saved) {
  const std::set<Key> keys(wanted.begin(), wanted.end());
  const auto is_wanted = [&](const Child& child) { return keys.contains(child.key); };
  for (const Child& child : parts_of(saved)) {
    if (std::ranges::any_of(parts_of(child.value), is_wanted)) {
      return "its keys lie deeper, under " + quote(to_string({child.key})) +
             ", which key= can select";
    }
  }
  constexpr std::size_t kDeepest = 8;  // A structure may hold itself.
  KeyPath example;
  for (auto parts = parts_of(saved); !parts.empty() && example.size() < kDeepest;
       parts = parts_of(parts.front().value)) {
    example.push_back(parts.front().key);
  }
  if (example.empty()) return "info() lists the keys that it has";
  return "it has keys such as " + quote(to_string(example)) +
         ", so check that this is the model that was saved, or rename the keys (key_mapping= in "
         "Python)";
}

}  // namespace tensorcas::structure
