#pragma once

// A Selection is the snapshots that a user means by one name. That is a snapshot, with the rest of
// its folder if it is a checkpoint or an import, or else everything in a folder such as "run/".

#include "store/organise/organise.h"

namespace tensorcas {

std::string without_final_slash(const std::string& name);

class Selection {
 public:
  /// It may read a snapshot's root node, to see whether that is an import.
  Selection(const SharedContext& store, const std::string& name);

  /// Every selected name starts with this, and goes on with '/' or not at all.
  const std::string& root() const { return root_; }
  /// As of the log's position, oldest first. Throws NotFoundError if there are none.
  std::vector<NameRecord> records(IndexedLog& log) const;

 private:
  std::string given_;
  std::string root_;
  bool is_import_ = false;
};

}  // namespace tensorcas
