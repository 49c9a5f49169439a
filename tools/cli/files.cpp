#include "tensorcas/files.h"

#include "tensorcas/display.h"
#include "tools/cli/commands.h"
#include "tools/cli/deferred_stop.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"

namespace tensorcas::cli {
namespace {

std::string count_files(std::uint64_t count) {
  return fmt::format("{} file{}", count, count == 1 ? "" : "s");
}

}  // namespace

bool import_files(const Store& store, const std::string& path, const std::string& name,
                  const std::optional<std::string>& parent, bool overwrite, Style style) {
  const ImportResult result =
      import_path(store, path, name, {parent, overwrite, ProgressLine().hooks()});
  if (style == Style::kJson) {
    Json failures = Json::array();
    for (const auto& [file, reason] : result.failures)
      failures.push_back({{"path", file}, {"reason", reason}});
    print({{"names", result.names},
           {"failures", failures},
           {"files", result.files},
           {"logical_bytes", result.logical_bytes},
           {"stored_bytes", result.stored_bytes}});
    return result.failures.empty();
  }
  for (const std::string& each : result.names) fmt::print("imported {}\n", escape(each));
  const double share = static_cast<double>(result.stored_bytes) /
                       static_cast<double>(std::max<std::uint64_t>(result.logical_bytes, 1));
  fmt::print("{} of {} added {} to the store ({:.1f}%)\n", count_files(result.files),
             format_size(result.logical_bytes), format_size(result.stored_bytes), 100 * share);
  for (const auto& [file, reason] : result.failures)
    fmt::print(stderr, "tensorcas: cannot import {}: {}\n", quote(file), reason);
  if (!result.failures.empty())
    fmt::print("{} NOT imported: keep the originals of those\n", result.failures.size());
  return result.failures.empty();
}

bool export_files(const Store& store, const std::string& name, const std::string& path,
                  ExportOptions options, Style style) {
  const ExportResult result = [&] {
    const DeferredStop stop;
    ProgressLine progress;
    options.hooks.progress = [show = progress.hooks().progress](std::uint64_t done,
                                                                std::uint64_t total) {
      DeferredStop::check();
      if (show) show(done, total);
    };
    return export_path(store, name, path, options);
  }();
  if (style == Style::kJson) {
    print({{"files", result.files}, {"bytes", result.bytes}, {"missing", result.missing}});
    return result.missing.empty();
  }
  fmt::print("wrote {} of {} to {}\n", count_files(result.files), format_size(result.bytes),
             escape(path));
  for (const std::string& each : result.missing) {
    fmt::print(
        stderr,
        "tensorcas: {} was left out, because its import failed, or it was removed or replaced\n",
        quote(each));
  }
  return result.missing.empty();
}

}  // namespace tensorcas::cli
