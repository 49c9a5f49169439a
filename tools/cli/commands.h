#pragma once

#include <string>

#include "tensorcas/store.h"

namespace tensorcas::cli {

enum class Style { kText, kJson };

void list(const Store& store, const std::string& prefix, Style style);
void show(const Store& store, const std::string& name, Style style);
void stats(const Store& store, Style style);

}  // namespace tensorcas::cli
