#pragma once

#include "tools/cli/cache.h"
#include "tools/cli/verbs.h"

namespace tensorcas::cli {

/// The arguments of `tensorcas cache STORE VERB`.
class CacheVerbs : public Verbs {
 public:
  CacheVerbs(CLI::App& app, const Host& host);

 private:
  CLI::App& add(const char* name, const char* description, std::function<void()> action);
  void add_reports();
  void add_transfers();
  void add_removals();

  CLI::App& group_;
  CacheExport export_;
  std::uint64_t max_bytes_ = 0;
};

}  // namespace tensorcas::cli
