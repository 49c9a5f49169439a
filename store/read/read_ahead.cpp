#include "store/read/read_ahead.h"

#include <algorithm>
#include <map>

#include "support/posix.h"

namespace tensorcas {
namespace {

/// Each thread waits for one stretch, which is at most a huge page.
constexpr std::size_t kMostReadAheadThreads = 4;
constexpr std::size_t kStretchesWorthAThread = 4;
constexpr std::size_t kMostStretchesAhead = 32;

bool is_most_of(std::uint64_t part, std::uint64_t whole) { return 4 * part >= 3 * whole; }

}  // namespace

ReadAhead::ReadAhead(Backend& backend, const ReadPlan& plan)
    : backend_(backend), stretches_(stretches_of(plan)) {
  const std::size_t count =
      std::min(stretches_.size() / kStretchesWorthAThread, kMostReadAheadThreads);
  threads_.reserve(count);
  try {
    while (threads_.size() < count) threads_.emplace_back([this] { run(); });
  } catch (const std::system_error&) {
    // Out of threads: the workers give the hints.
  }
}

ReadAhead::~ReadAhead() {
  const std::lock_guard lock(mutex_);
  next_ = stretches_.size();
  advanced_.notify_all();
}

std::vector<ReadAhead::Stretch> ReadAhead::stretches_of(const ReadPlan& plan) {
  std::vector<Stretch> stretches;
  std::map<std::pair<std::uint64_t, PackId>, std::size_t> positions;
  const auto add = [&](const Copy& copy, std::size_t task) {
    const std::uint64_t last = std::uint64_t{copy.slot.offset} + copy.slot.stored_size;
    for (std::uint64_t begin = copy.slot.offset, end = 0; begin < last; begin = end) {
      const std::uint64_t page = begin / kHugePageSize;
      end = std::min(last, (page + 1) * kHugePageSize);
      const auto [position, is_new] = positions.try_emplace({page, copy.pack}, stretches.size());
      if (is_new) stretches.push_back({copy.pack, begin, end, task});
      Stretch& stretch = stretches[position->second];
      stretch.begin = std::min(stretch.begin, begin);
      stretch.end = std::max(stretch.end, end);
      stretch.needed_bytes += end - begin;
    }
  };
  for (std::size_t task = 0; task < plan.task_count(); ++task) {
    for (const auto& [index, location] : plan.jobs(task)) {
      for (std::size_t i = location.bases.size() + 1; i-- > 0;) add(location.at(i), task);
    }
  }

  std::erase_if(stretches, [](const Stretch& each) {
    const std::uint64_t size = each.end - each.begin;
    return size <= PackReader::kLocalRead || !is_most_of(each.needed_bytes, size);
  });
  for (Stretch& each : stretches) {
    if (!is_most_of(each.end - each.begin, kHugePageSize)) continue;
    each.begin -= each.begin % kHugePageSize;
    each.end = each.begin + kHugePageSize;
  }
  return stretches;
}

void ReadAhead::before_task(std::size_t task, PackReader& reader) {
  std::unique_lock lock(mutex_);
  while (reached_ < stretches_.size() && stretches_[reached_].first_task <= task) ++reached_;
  // The threads are woken for many stretches at a time.
  if (next_ <= reached_ + kMostStretchesAhead / 2) advanced_.notify_all();
  while (next_ < reached_) {
    const Stretch& stretch = stretches_[next_++];
    lock.unlock();
    reader.prefetch(stretch.pack, stretch.begin, stretch.end - stretch.begin);
    lock.lock();
  }
}

const ReadAhead::Stretch* ReadAhead::take_next() {
  std::unique_lock lock(mutex_);
  const auto is_done = [&] { return next_ == stretches_.size(); };
  advanced_.wait(lock, [&] { return is_done() || next_ < reached_ + kMostStretchesAhead; });
  return is_done() ? nullptr : &stretches_[next_++];
}

void ReadAhead::run() try {
  PackReader reader(backend_);
  while (const Stretch* stretch = take_next())
    reader.prefetch(stretch->pack, stretch->begin, stretch->end - stretch->begin);
} catch (const std::exception&) {
  // If it matters, a worker meets the same failure.
}

}  // namespace tensorcas
