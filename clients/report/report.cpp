// Chooses the runs for a report, and puts its page in place.

#include "tensorcas/report.h"

#include "clients/files/atomic_output.h"
#include "clients/report/page.h"
#include "tensorcas/display.h"

namespace tensorcas::report {
namespace {

using Checkpoints = std::vector<CheckpointInfo>;

/// A run of one, such as "best", has nothing to be compared with. But if all are alone, as names
/// without steps are, they make one series.
std::vector<Checkpoints> runs_among(const Checkpoints& all, std::vector<std::string>& left_out) {
  std::map<std::string, Checkpoints> by_run;
  for (const CheckpointInfo& each : all) by_run[each.place.run].push_back(each);
  if (by_run.size() == all.size()) return {all};
  std::vector<Checkpoints> runs;
  for (auto& [key, run] : by_run) {
    run.size() > 1 ? runs.push_back(std::move(run))
                   : left_out.push_back(run.front().place.checkpoint);
  }
  return runs;
}

bool is_earlier_report(const files::fs::path& path) {
  if (!files::version_at(path)) return false;
  const files::File file = files::File::open(path);
  return file.size() >= kPageStart.size() && text_of(file.read(0, kPageStart.size())) == kPageStart;
}

}  // namespace
}  // namespace tensorcas::report

tensorcas::ReportResult tensorcas::write_report(const Store& store, const std::string& prefix,
                                                const std::string& path,
                                                const ReportOptions& options) {
  using namespace report;
  const files::fs::path target = files::resolved_target(path, store);
  const Checkpoints all = store.checkpoints(prefix);
  if (all.empty()) {
    throw NotFoundError("nothing in the store " + quote(store.location()) + " belongs to " +
                        quote(prefix) + "; ls and names() list what it has");
  }
  files::AtomicOutput output(target, /*is_folder=*/false,
                             options.overwrite || is_earlier_report(target));
  std::vector<std::string> left_out;
  const std::vector<Checkpoints> runs = runs_among(all, left_out);
  std::uint64_t done = 0;
  std::uint64_t total = 0;
  for (const Checkpoints& run : runs) {
    for (const CheckpointInfo& checkpoint : run) {
      for (const NameRecord& record : checkpoint.snapshots) total += record.logical_bytes;
    }
  }
  const auto on_done = [&](std::uint64_t bytes) {
    if (options.hooks.progress) options.hooks.progress(done += bytes, total);
  };

  ReportResult result;
  std::vector<RunHistory> histories;
  for (const Checkpoints& run : runs) {
    const RunHistory& history =
        histories.emplace_back(gather_history(store, run, options, on_done));
    for (const Column& column : history.columns) {
      result.checkpoints.push_back(column.name);
      if (!column.problem.empty()) result.unreadable.push_back(column.name);
    }
    if (!result.first_nan && history.first_nan() != nullptr)
      result.first_nan = history.first_nan()->name;
  }
  const files::File file = files::File::create(output.temp_path());
  file.write(0, bytes_of(page_for(prefix, histories, left_out)));
  file.sync();
  output.publish();
  return result;
}
