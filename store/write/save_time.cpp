#include "store/write/save_time.h"

#include <algorithm>

#include "store/runs/history.h"
#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

bool has_same_tensors(const NameRecord& before, const NameRecord& now,
                      std::span<const Entry> entries, const std::function<Reader()>& reader) {
  if (before.address == now.address) return now.logical_bytes > 0;
  if (entries.empty() || before.logical_bytes != now.logical_bytes) return false;
  const auto sorted = [](std::span<const Entry> all) {
    std::vector<std::pair<KeyPath, Address>> tensors;
    for (const Entry& entry : all) tensors.emplace_back(entry.key, entry.tensor);
    std::ranges::sort(tensors);
    return tensors;
  };
  return unless_unreadable(
             [&] { return sorted(Snapshot(reader(), before).entries()) == sorted(entries); })
      .value_or(false);
}

}  // namespace

std::optional<std::int64_t> time_to_keep(const NameRecord& record, std::span<const Entry> entries,
                                         IndexedLog& log, const std::function<Reader()>& reader) {
  if (record.name.space != kSnapshots) return std::nullopt;
  std::optional<NameRecord> before = log.find(record.name);
  if (!before) {
    const std::string checkpoint = place_of(record.name.text).checkpoint;
    before = log.query([&](Index& index) { return newest_snapshot_of(index.names(), checkpoint); });
  } else if (!has_same_tensors(*before, record, entries, reader)) {
    before.reset();
  }
  return before ? std::optional(before->saved_at_ns) : std::nullopt;
}

}  // namespace tensorcas
