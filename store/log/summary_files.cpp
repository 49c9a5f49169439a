#include "store/log/summary_files.h"

#include <algorithm>
#include <set>

#include "store/backend/latency.h"
#include "store/log/mended_pack.h"
#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

/// Newest first.
std::set<std::uint64_t, std::greater<>> list_summaries(Backend& backend) {
  std::set<std::uint64_t, std::greater<>> numbers;
  for (const std::string& name : backend.list(kSummaryFolder)) {
    const auto number = number_of_summary_file(name);
    if (number && name.find("fence") == std::string::npos) numbers.insert(*number);
  }
  return numbers;
}

/// A host that has looked for a record too early may go on denying its files. Had it got past that
/// record by a summary, a pack in those files would seem lost. Such a pack can be deleted only
/// after the summary's fence.
void wait_for_inline_packs(Backend& backend, const Summary& summary) {
  if (backend.lag().count() == 0 || summary.fences.empty()) return;
  const auto is_denied = [&](const PackStatus& pack) {
    const PackId& id = pack.ref.id;
    return id.is_inline() && !pack.is_dropped() && !backend.open(pack_file(id)) &&
           !backend.open(twin_file(id));
  };
  auto next = summary.packs.begin();
  eventually(backend.lag(), [&] {
    next = std::find_if(next, summary.packs.end(), is_denied);
    return next == summary.packs.end() || !backend.open(summary.fences.back().file());
  });
}

}  // namespace

std::array<std::string, 2> summary_files(std::uint64_t number) {
  return {log_file(number, kSummaryFolder), log_file(number, kSummaryFolder) + ".spare"};
}

std::optional<Summary> read_summary_file(Backend& backend, const std::string& name) {
  constexpr std::uint64_t kLargestSummary = std::uint64_t{16} << 30;
  const auto file = backend.open(name);
  if (!file || file->size() > kLargestSummary) return std::nullopt;
  return unless_damaged([&] {
    Bytes bytes(file->size());
    read_from_pack(*file, 0, bytes);
    return Summary::decode(bytes);
  });
}

std::optional<Summary> read_summary_after(Backend& backend, std::uint64_t record) {
  for (auto numbers = list_summaries(backend); !numbers.empty() && *numbers.begin() > record;) {
    for (const std::uint64_t number : numbers) {
      for (const std::string& name : summary_files(number)) {
        auto summary = number > record ? read_summary_file(backend, name) : std::nullopt;
        if (!summary || summary->number != number) continue;
        wait_for_inline_packs(backend, *summary);
        return summary;
      }
    }
    // A newer one may have taken their place since the listing.
    const auto before = numbers;
    if (!eventually(backend.lag(), [&] { return (numbers = list_summaries(backend)) != before; }))
      break;
  }
  return std::nullopt;
}

std::optional<std::uint64_t> number_of_summary_file(std::string_view name) {
  return record_number(name.substr(0, name.find('.')));
}

std::uint64_t last_listed_summary(Backend& backend) {
  const auto numbers = list_summaries(backend);
  return numbers.empty() ? 0 : *numbers.begin();
}

}  // namespace tensorcas
