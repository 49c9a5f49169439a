#include "store/read/read_plan.h"

#include <algorithm>

#include "store/read/pack_reader.h"

namespace tensorcas {
namespace {

/// A task fills whole huge pages, so that two threads seldom fault in the same one.
constexpr std::uint64_t kTaskBytes = std::uint64_t{4} << 20;
constexpr std::size_t kTaskObjects = 4096;

constexpr std::uint64_t kLargestRequest = std::uint64_t{8} << 20;
constexpr std::uint64_t kCheaperThanARequest = std::uint64_t{128} << 10;
constexpr std::size_t kLongChainsInATask = 64;

std::vector<const Copy*> copies_of(std::span<const ReadJob> jobs) {
  std::vector<const Copy*> copies;
  for (const ReadJob& job : jobs) copies.push_back(&job.location.copy);
  return copies;
}

}  // namespace

std::vector<ReadRange> ranges_of(const std::vector<const Copy*>& copies, std::uint64_t max_size,
                                 std::uint64_t max_gap) {
  std::vector<ReadRange> ranges;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const auto& [pack, slot, is_suspect] = *copies[i];
    const std::uint64_t end = std::uint64_t{slot.offset} + slot.stored_size;
    if (ranges.empty() || ranges.back().pack != pack ||
        slot.offset > ranges.back().offset + ranges.back().size + max_gap ||
        end - ranges.back().offset > max_size) {
      ranges.push_back({{i, i}, pack, slot.offset, 0});
    }
    ReadRange& last = ranges.back();
    last.size = std::max(last.size, end - last.offset);
    ++last.jobs.end;
  }
  return ranges;
}

bool lies_before(const Copy& a, const Copy& b) {
  return a.pack == b.pack ? a.slot.offset < b.slot.offset : a.pack < b.pack;
}

void sort_by_place(std::span<ReadJob> jobs) {
  std::ranges::sort(
      jobs, lies_before, [](const ReadJob& job) -> auto& { return job.location.copy; });
}

ReadPlan::ReadPlan(std::vector<ReadJob> jobs, int threads, bool is_remote)
    : jobs_(std::move(jobs)), is_remote_(is_remote) {
  if (is_remote) {
    plan_requests();
    return;
  }
  const auto size_of = [&](std::size_t i) { return jobs_[i].location.copy.slot.size; };
  std::uint64_t share = 0;
  for (std::size_t i = 0; i < jobs_.size(); ++i) share += size_of(i);
  share /= threads;
  tasks_ = batches_of(jobs_.size(), std::clamp<std::uint64_t>(share / 2, kChunkSize, kTaskBytes),
                      kTaskObjects, size_of);
  for (const IndexRange task : tasks_) sort_by_place(slice(std::span(jobs_), task));
}

/// Most bytes of a chain are in its whole copy, so a task is one request for those, and one for
/// each level of deltas above them. Long chains go by their newest link instead: threads share the
/// blocks that they download of those, and so must stay close together.
void ReadPlan::plan_requests() {
  const auto leading_copy = [](const ReadJob& job) -> const Copy& {
    return PackReader::is_long(job.location) ? job.location.copy : job.location.whole();
  };
  std::ranges::sort(jobs_, lies_before, leading_copy);
  std::vector<const Copy*> copies;
  for (const ReadJob& job : jobs_) copies.push_back(&leading_copy(job));
  for (const ReadRange& range : ranges_of(copies, kLargestRequest, kCheaperThanARequest)) {
    const std::span<ReadJob> some = slice(std::span(jobs_), range.jobs);
    sort_by_place(some);
    const bool is_long = std::ranges::any_of(some, PackReader::is_long, &ReadJob::location);
    const std::size_t step = is_long ? kLongChainsInATask : some.size();
    for (std::size_t first = range.jobs.begin; first < range.jobs.end; first += step) {
      tasks_.push_back({first, std::min(first + step, range.jobs.end)});
    }
  }
}

std::span<const ReadJob> ReadPlan::jobs(std::size_t task) const {
  return slice(std::span(jobs_), tasks_[task]);
}

std::vector<ReadRange> ReadPlan::reads(std::size_t task) const {
  const std::vector<const Copy*> copies = copies_of(jobs(task));
  return is_remote_ ? ranges_of(copies, kLargestRequest, kCheaperThanARequest)
                    : ranges_of(copies, PackReader::kLocalRead, kCheaperThanASystemCall);
}

std::vector<ReadRange> ReadPlan::requests_for_bases(std::size_t task) const {
  std::vector<const Copy*> copies;
  for (const ReadJob& job : jobs(task)) {
    if (PackReader::is_long(job.location)) continue;
    for (const Copy& base : job.location.bases) copies.push_back(&base);
  }
  std::ranges::sort(copies, [](const Copy* a, const Copy* b) { return lies_before(*a, *b); });
  return ranges_of(copies, kLargestRequest, kCheaperThanARequest);
}

}  // namespace tensorcas
