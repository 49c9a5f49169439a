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

/// Walks through a storage a window at a time, so that its own memory stays small.
class ReachWalk {
 public:
  static constexpr std::uint64_t kWindowSize = 1 << 20;

  /// The layouts must have elements.
  ReachWalk(std::span<Layout* const> layouts, std::uint64_t storage_size) : size_(storage_size) {
    for (const Layout* layout : layouts) ahead_.emplace_back(*layout);
    std::ranges::sort(ahead_, std::greater(), &Footprint::begin);
  }

  /// Moves to the next window, which at first is the first. False if there is none.
  bool advance() {
    window_ = {window_.end(), std::min(kWindowSize, size_ - window_.end())};
    if (window_.size == 0) return false;
    std::erase_if(current_, [&](const Footprint& each) { return each.end() <= window_.offset; });
    for (; !ahead_.empty() && ahead_.back().begin() < window_.end(); ahead_.pop_back()) {
      current_.push_back(std::move(ahead_.back()));
    }
    reached_.clear();
    for (const Footprint& footprint : current_) {
      footprint.for_each_run_in(window_, [&](ByteRange run) {
        reached_.push_back(run);
        if (reached_.size() == kWindowSize) join_runs();  // That leaves at most half.
      });
    }
    join_runs();
    return true;
  }

  /// These two divide the window. Each is in order, and no two of its ranges touch.
  const std::vector<ByteRange>& reached() const { return reached_; }
  std::vector<ByteRange> gaps() const {
    std::vector<ByteRange> gaps;
    std::uint64_t at = window_.offset;
    for (const ByteRange run : reached_) {
      if (at < run.offset) gaps.push_back({at, run.offset - at});
      at = run.end();
    }
    if (at < window_.end()) gaps.push_back({at, window_.end() - at});
    return gaps;
  }

 private:
  void join_runs() {
    if (!std::ranges::is_sorted(reached_, {}, &ByteRange::offset)) {
      std::ranges::stable_sort(reached_, {}, &ByteRange::offset);
    }
    std::size_t kept = 0;
    for (const ByteRange run : reached_) {
      if (kept > 0 && run.offset <= reached_[kept - 1].end()) {
        ByteRange& last = reached_[kept - 1];
        last.size = std::max(last.end(), run.end()) - last.offset;
      } else {
        reached_[kept++] = run;
      }
    }
    reached_.resize(kept);
  }

  std::uint64_t size_;
  ByteRange window_;
  std::vector<Footprint> ahead_;  ///< The next to begin is the last.
  std::vector<Footprint> current_;
  std::vector<ByteRange> reached_;
};

}  // namespace tensorcas
