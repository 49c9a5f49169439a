#pragma once

#include "store/check/inspection.h"
#include "store/format/marker.h"
#include "store/repository.h"

namespace tensorcas {

/// A file of the log that is damaged or missing, and what its twin holds.
struct BadLogFile {
  std::string name;
  Bytes sound;
  bool is_missing;
  /// A power cut can leave a spare missing or empty.
  bool is_unwritten_spare;
};

/// One look at all of a store's files but the index. A repair takes several.
class Checker {
 public:
  Checker(const Repository& repository, const Hooks& hooks, bool may_write);

  Ledger& ledger() { return ledger_; }
  std::vector<BadLogFile> bad_log_files();
  /// Replaces the last inspection, and reads no object that one has read.
  const Inspection& inspect(bool deep);
  // After inspect():
  CheckResult result();
  void log_damage();

 private:
  std::string advice_for(const CheckResult& result) const;

  Backend& backend_;
  Crew crew_;
  Ledger ledger_;
  std::optional<Marker> marker_;
  std::optional<Inspection> inspection_;
};

}  // namespace tensorcas
