#pragma once

// Which bytes of a storage hold an element of some tensor, and which lie in between.

#include <algorithm>
#include <span>
#include <vector>

#include "support/layouts.h"

namespace tensorcas {

/// The bytes that a tensor's elements occupy: runs of one length, repeated at some strides.
class Footprint {
 public:
  /// The layout must have elements.
  explicit Footprint(const Layout& layout) : offset_(layout.offset) {
    std::vector<Step> steps;
    for (std::size_t i = 0; i < layout.shape.size(); ++i) {
      if (layout.shape[i] == 1 || layout.strides[i] == 0) continue;
      steps.push_back({static_cast<std::uint64_t>(layout.strides[i]) * layout.dtype.size,
                       static_cast<std::uint64_t>(layout.shape[i])});
    }
    std::ranges::sort(steps, {}, &Step::stride);
    steps_.push_back({1, layout.dtype.size, layout.dtype.size});
    for (const Step& step : steps) {
      Step& inner = steps_.back();
      const std::uint64_t extent = inner.extent + (step.count - 1) * step.stride;
      if (step.stride % inner.stride == 0 && step.stride / inner.stride <= inner.count) {
        inner.count += (step.count - 1) * (step.stride / inner.stride);
        inner.extent = extent;
      } else {
        steps_.push_back({step.stride, step.count, extent});
      }
    }
  }

  std::uint64_t begin() const { return offset_; }
  std::uint64_t end() const { return offset_ + steps_.back().extent; }

  /// Passes on the runs, cut to a window that meets [begin(), end()). They may overlap.
  template <class Take>
  void for_each_run_in(ByteRange window, const Take& take) const {
    descend(steps_.size() - 1, offset_, window, take);
  }

 private:
  /// All in bytes. The extent includes those of the steps before it.
  struct Step {
    std::uint64_t stride = 0;
    std::uint64_t count = 0;
    std::uint64_t extent = 0;
  };

  template <class Take>
  void descend(std::size_t level, std::uint64_t at, ByteRange window, const Take& take) const {
    const Step& step = steps_[level];
    if (level == 0) {
      const std::uint64_t first = std::max(at, window.offset);
      take(ByteRange{first, std::min(at + step.extent, window.end()) - first});
      return;
    }
    const std::uint64_t first_end = at + steps_[level - 1].extent;
    std::uint64_t i = first_end > window.offset ? 0 : (window.offset - first_end) / step.stride + 1;
    for (; i < step.count && at + i * step.stride < window.end(); ++i) {
      descend(level - 1, at + i * step.stride, window, take);
    }
  }

  std::uint64_t offset_;
  std::vector<Step> steps_;  ///< Innermost first. The first is the run itself.
};

/// The bytes that several tensors occupy together. Any thread may ask about any window.
class Reach {
 public:
  /// A window may be this large at most, which bounds the memory of an answer.
  static constexpr std::uint64_t kWindowSize = 1 << 20;

  /// The layouts must have elements.
  explicit Reach(std::span<Layout* const> layouts) {
    for (const Layout* layout : layouts) footprints_.emplace_back(*layout);
    std::ranges::sort(footprints_, {}, &Footprint::begin);
    for (const Footprint& each : footprints_) {
      furthest_.push_back(std::max(each.end(), furthest_.empty() ? 0 : furthest_.back()));
    }
  }

  /// The parts of the window that hold elements, in order. No two of them touch.
  std::vector<ByteRange> reached(ByteRange window) const {
    std::vector<ByteRange> runs;
    std::size_t i = std::ranges::upper_bound(furthest_, window.offset) - furthest_.begin();
    for (; i < footprints_.size() && footprints_[i].begin() < window.end(); ++i) {
      if (footprints_[i].end() <= window.offset) continue;
      footprints_[i].for_each_run_in(window, [&](ByteRange run) {
        runs.push_back(run);
        if (runs.size() == kWindowSize) join(runs);  // That leaves at most half.
      });
    }
    join(runs);
    return runs;
  }

  /// The rest of the window.
  std::vector<ByteRange> gaps(ByteRange window) const {
    std::vector<ByteRange> gaps;
    std::uint64_t at = window.offset;
    for (const ByteRange run : reached(window)) {
      if (at < run.offset) gaps.push_back({at, run.offset - at});
      at = run.end();
    }
    if (at < window.end()) gaps.push_back({at, window.end() - at});
    return gaps;
  }

 private:
  static void join(std::vector<ByteRange>& runs) {
    if (!std::ranges::is_sorted(runs, {}, &ByteRange::offset)) {
      std::ranges::stable_sort(runs, {}, &ByteRange::offset);
    }
    std::size_t kept = 0;
    for (const ByteRange run : runs) {
      if (kept > 0 && run.offset <= runs[kept - 1].end()) {
        ByteRange& last = runs[kept - 1];
        last.size = std::max(last.end(), run.end()) - last.offset;
      } else {
        runs[kept++] = run;
      }
    }
    runs.resize(kept);
  }

  std::vector<Footprint> footprints_;    ///< In the order in which they begin.
  std::vector<std::uint64_t> furthest_;  ///< The highest end of those up to each.
};

}  // namespace tensorcas
