#pragma once

#include <string>

#include "tensorcas/files.h"
#include "tools/cli/run.h"

namespace tensorcas::cli {

enum class Style { kText, kJson };

void list(const Store& store, const Name& prefix, Style style);
void show(const Store& store, const std::string& name, Style style);
void stats(const Store& store, bool per_snapshot, Style style);
void diff(const Store& store, const std::string& before, const std::string& after, Style style);

/// These two return whether they left nothing out.
bool import_files(const Store& store, const std::string& path, const std::string& name,
                  const std::optional<std::string>& parent, bool overwrite, Style style);
bool export_files(const Store& store, const std::string& name, const std::string& path,
                  ExportOptions options, Style style);

/// Throws if the prefix, which may be mistyped, matches nothing.
void check_prefix(const Store& store, const Name& prefix);
void push(const Store& store, const Store& target, PushOptions options, Style style);

struct RemoveOptions {
  std::string space{};
  bool recursive = false;  ///< Also the names under NAME/.
  bool dry_run = false;
};
/// Removes nothing unless all the names exist.
void remove(const Store& store, const std::vector<std::string>& names, const RemoveOptions& options,
            Style style);
void prune(const Store& store, const std::string& prefix, const PruneOptions& options, Style style);
void gc(const Store& store, GcOptions options, Style style);

/// These two return whether the store is sound.
bool check(const Store& store, bool deep, Style style);
bool repair(const Store& store, bool dry_run, Style style);

void show_trace(const Store& store, const std::string& name, bool as_dot, Style style);

struct ReproOptions {
  std::string folder{};
  std::string failure{};
  std::string against{};
  std::vector<std::string> allowed{};
};
/// Running ops takes PyTorch, so this process becomes a Python.
[[noreturn]] void repro(const Host& host, const std::string& store, const std::string& name,
                        const ReproOptions& options, Style style);

}  // namespace tensorcas::cli
