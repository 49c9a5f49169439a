#pragma once

#include <string>

#include "tensorcas/store.h"

namespace tensorcas::cli {

enum class Style { kText, kJson };

void list(const Store& store, const std::string& prefix, Style style);
void show(const Store& store, const std::string& name, Style style);
void stats(const Store& store, Style style);

/// Removes nothing unless all the names exist.
void remove(const Store& store, const std::vector<std::string>& names, bool dry_run, Style style);
void prune(const Store& store, const std::string& prefix, const PruneOptions& options, Style style);
void gc(const Store& store, bool dry_run, Style style);

}  // namespace tensorcas::cli
