#pragma once

#include "tools/cli/verbs.h"

namespace tensorcas::cli {

/// The arguments of `tensorcas VERB STORE`.
class StoreVerbs : public Verbs {
 public:
  StoreVerbs(CLI::App& app, const Host& host);

  /// False if the verb that ran left something out, or found damage.
  bool is_complete() const { return is_complete_; }

 private:
  CLI::App& add(const char* name, const char* description, const char* example);
  void add_traces_flag(CLI::App& verb);

  void add_import();
  void add_export();
  void add_ls();
  void add_show();
  void add_repro();
  void add_diff();
  void add_stats();
  void add_push();
  void add_rm();
  void add_prune();
  void add_gc();
  void add_check();
  void add_repair();

  CLI::App& app_;
  std::string space_ = kSnapshots;
  std::string other_name_;
  std::vector<std::string> names_;
  std::optional<std::string> parent_;
  ReproOptions repro_;
  ExportOptions export_;
  PushOptions push_;
  PruneOptions prune_;
  std::int64_t grace_seconds_ = kDefaultGrace.count();
  bool overwrite_ = false;
  bool recursive_ = false;
  bool as_dot_ = false;
  bool per_snapshot_ = false;
  bool deep_ = false;
  bool is_complete_ = true;
};

}  // namespace tensorcas::cli
