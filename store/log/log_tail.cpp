#include "store/log/log_tail.h"

#include "store/backend/latency.h"
#include "store/log/log_files.h"
#include "store/log/summary_files.h"

namespace tensorcas {
namespace {

/// Returns the failure that stopped it, if any.
std::exception_ptr read_records(Backend& backend, std::uint64_t after, std::uint64_t known_last,
                                LogTail& tail) {
  constexpr std::size_t kMostChanges = 200'000;
  try {
    for (std::size_t changes = 0; changes < kMostChanges && !tail.reaches_the_end;) {
      auto records = read_next_records(backend, after + tail.records.size() + 1, known_last);
      tail.reaches_the_end = records.empty();
      for (LogRecord& record : records) {
        changes += record.changes.size() + 1;
        tail.records.push_back(std::move(record));
      }
    }
    return nullptr;
  } catch (const CorruptError&) {
    return std::current_exception();
  }
}

/// The record that announces a store's first fence is never deleted, so that one can be believed.
LogPosition with_first_fence(LogPosition position, std::span<const LogRecord> records) {
  for (const LogRecord& record : records) {
    for (const Change& change : record.changes) {
      const auto* fence = std::get_if<Fence>(&change);
      if (fence != nullptr && !position.is_fenced()) position.add_fence(*fence);
    }
  }
  return position;
}

}  // namespace

LogTail read_log_after(Backend& backend, const LogPosition& position, TailOptions options) {
  if (!position.is_fenced()) {
    if (auto summary = read_summary_after(backend, position.record)) return {std::move(summary)};
  }
  LogTail tail;
  std::exception_ptr loss;
  const auto look = [&] {
    tail = {};
    loss = read_records(backend, position.record, options.known_last, tail);
    const bool is_stuck = loss && tail.records.empty();
    const LogPosition known = with_first_fence(position, tail.records);
    if (!is_stuck && known.is_fenced() &&
        ((options.trusts_an_empty_tail && tail.records.empty()) || has_fence(backend, known))) {
      return true;
    }
    if (auto summary = read_summary_after(backend, position.record)) {
      tail = {std::move(summary)};
      return true;
    }
    return !is_stuck && !known.is_fenced();
  };
  if (eventually(options.waits ? backend.lag() : std::chrono::milliseconds(), look)) return tail;
  if (loss && tail.records.empty()) std::rethrow_exception(loss);

  // If the summaries were lost with the fences, what looked like the end is a gap.
  const std::uint64_t last = last_listed_record(backend);
  if (last > options.known_last) return read_log_after(backend, position, {last, false, false});
  tail.lacks_a_fence = true;
  return tail;
}

bool has_fence(Backend& backend, const LogPosition& position) {
  return std::ranges::any_of(position.fences, [&](const Fence& fence) {
    return fence.record != 0 && backend.open(fence.file()) != nullptr;
  });
}

std::optional<Summary> summary_if_overtaken(Backend& backend, const LogPosition& position) {
  std::optional<Summary> summary;
  eventually(backend.lag(), [&] {
    return has_fence(backend, position) ||
           (summary = read_summary_after(backend, position.record)) || !position.is_fenced();
  });
  return summary;
}

}  // namespace tensorcas
