#include <algorithm>
#include <map>
#include <set>

#include "clients/capture/walk.h"
#include "tensorcas/minify.h"

namespace tensorcas::capture {
namespace {

/// Dimensions of inputs that have one size, and are to shrink together.
struct Axes {
  std::int64_t size = 0;
  /// Pairs of an input and a dimension.
  std::vector<std::pair<std::size_t, std::uint32_t>> members{};

  friend auto operator<=>(const Axes&, const Axes&) = default;
};

/// Ops tie dimensions in ways that only running them shows. So this tries all of one size, those
/// that broadcasting would align, and in a small trace any pair and each alone.
std::vector<Axes> axes_to_try(const Trace& trace) {
  constexpr std::size_t kMostToPair = 6;
  std::set<ValueId> rng_states;
  for (const Op& op : trace.ops) rng_states.insert(op.rng_state.value_or(UINT32_MAX));
  std::map<std::int64_t, Axes, std::greater<>> by_size;
  std::map<std::pair<std::int64_t, std::size_t>, Axes, std::greater<>> aligned;
  for (std::size_t input = 0; input < trace.inputs.size(); ++input) {
    const auto& shape = trace.values[trace.inputs[input].value].layout.shape;
    for (std::uint32_t i = 0; i < shape.size() && !rng_states.contains(trace.inputs[input].value);
         ++i) {
      if (shape[i] < 2) continue;
      for (Axes* axes : {&by_size[shape[i]], &aligned[{shape[i], shape.size() - i}]}) {
        axes->size = shape[i];
        axes->members.emplace_back(input, i);
      }
    }
  }
  std::vector<Axes> all;
  const auto add = [&](const Axes& axes) {
    if (std::ranges::count(all, axes) == 0) all.push_back(axes);
  };
  for (const auto& [size, axes] : by_size) add(axes);
  for (const auto& [place, axes] : aligned) add(axes);
  for (const auto& [size, axes] : by_size) {
    const auto& members = axes.members;
    for (std::size_t i = 0; i < members.size() && members.size() <= kMostToPair; ++i) {
      for (std::size_t k = 0; k < i; ++k) add({size, {members[k], members[i]}});
      add({size, {members[i]}});
    }
  }
  return all;
}

class Search {
 public:
  Search(Trace trace, const Attempt& attempt) : best_(std::move(trace)), attempt_(attempt) {}

  Trace run(std::optional<std::size_t> suspect) && {
    if (suspect) try_ops(*suspect, *suspect + 1, /*alone=*/true);
    do {
      cut_ops();
    } while (shrink_shapes());
    simplify_values();
    return std::move(best_);
  }

 private:
  bool accepts(const Candidate& candidate) {
    std::optional<Trace> result = attempt_(candidate);
    if (result) best_ = std::move(*result);
    return result.has_value();
  }

  Candidate whole() const { return keep_ops(best_, std::vector(best_.ops.size(), true)); }

  /// Keeps these ops alone, or all but these.
  bool try_ops(std::size_t begin, std::size_t end, bool alone) {
    const std::size_t count = best_.ops.size();
    end = std::min(end, count);
    if (begin >= end || end - begin == count) return false;
    std::vector<bool> kept(count, !alone);
    for (std::size_t i = begin; i < end; ++i) kept[i] = alone;
    return accepts(keep_ops(best_, kept));
  }

  bool keep_a_half() {
    const std::size_t count = best_.ops.size();
    const std::size_t half = (count + 1) / 2;
    return try_ops(0, half, true) || try_ops(half, count, true) ||
           (count > 3 && try_ops(count / 4, count / 4 + half, true));
  }

  /// Delta debugging: halves for as long as one of them fails, then ever shorter stretches.
  void cut_ops() {
    for (std::size_t before = SIZE_MAX; best_.ops.size() < before;) {
      while (keep_a_half()) continue;
      before = best_.ops.size();
      for (std::size_t length = before / 2; length > 0 && 2 * best_.ops.size() > before;) {
        length = (length + 1) / 2;
        for (std::size_t end = best_.ops.size(); end > 0; end -= std::min(end, length)) {
          try_ops(end - std::min(end, length), end, /*alone=*/false);
        }
        if (length == 1) break;
      }
    }
  }

  bool try_cut(const Axes& axes, std::int64_t start, std::int64_t length, bool in_arguments) {
    Candidate candidate = whole();
    for (const auto& [input, dimension] : axes.members)
      candidate.sources[input].cuts.push_back({dimension, start, length});
    bool is_mentioned = false;
    for (Op& op : candidate.trace.ops) {
      for_each<std::int64_t>(op.arguments, [&](std::int64_t& literal) {
        if (!in_arguments || literal != axes.size) return;
        literal = length;
        is_mentioned = true;
      });
    }
    return is_mentioned == in_arguments && accepts(candidate);
  }

  bool halve(const Axes& axes) {
    const std::int64_t half = (axes.size + 1) / 2;
    for (const bool in_arguments : {true, false}) {
      if (try_cut(axes, 0, half, in_arguments) ||
          try_cut(axes, axes.size - half, half, in_arguments))
        return true;
    }
    return false;
  }

  bool shrink_shapes() {
    bool has_shrunk = false;
    std::set<Axes> hopeless;
    for (bool goes_on = true; goes_on;) {
      const std::vector<Axes> all = axes_to_try(whole().trace);
      goes_on = std::ranges::any_of(
          all, [&](const Axes& axes) { return hopeless.insert(axes).second && halve(axes); });
      has_shrunk = has_shrunk || goes_on;
    }
    return has_shrunk;
  }

  void simplify_values() {
    using enum Source::Fill;
    for (std::size_t input = 0; input < whole().sources.size(); ++input) {
      for (const Source::Fill fill : {kZeros, kOnes, kRounded}) {
        Candidate candidate = whole();
        candidate.sources[input].fill = fill;
        if (accepts(candidate)) break;
      }
    }
  }

  Trace best_;
  const Attempt& attempt_;
};

}  // namespace

Trace minify(Trace trace, const Attempt& attempt, std::optional<std::size_t> suspect) {
  return Search(std::move(trace), attempt).run(suspect);
}

}  // namespace tensorcas::capture
