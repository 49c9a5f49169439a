#pragma once

// A Checker looks for damage in all of a store's files but the index. A check uses it once, and a
// repair before and after its work.

#include "store/context/store_context.h"
#include "store/log/marker.h"
#include "store/maintenance/damage_scan.h"

namespace tensorcas {

/// A file of the log that is damaged or missing, and what its twin holds.
struct BadLogFile {
  std::uint64_t number;
  std::string name;
  Bytes sound;
  bool is_missing;
  /// A power cut can leave a spare missing or empty.
  bool is_unwritten_spare;
};

class Checker {
 public:
  Checker(const StoreContext& store, const Hooks& hooks, bool may_write);

  ReplayedLog& log() { return log_; }
  std::vector<BadLogFile> bad_log_files();
  /// Replaces the last scan, and reads no object that one has read.
  const DamageScan& scan(bool deep);
  // After scan():
  CheckResult result();
  void log_damage();

 private:
  std::string advice_for(const CheckResult& result) const;

  Backend& backend_;
  ThreadPool pool_;
  ReplayedLog log_;
  std::optional<Marker> marker_;
  std::optional<DamageScan> scan_;
};

}  // namespace tensorcas
