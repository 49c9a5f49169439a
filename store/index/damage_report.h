#pragma once

// A DamageReport collects the packs in which an operation has met damage, and turns them into
// changes for the log. No later save then reuses anything in them unread.

#include <set>

#include "store/index/indexed_log.h"

namespace tensorcas {

class DamageReport {
 public:
  void add(const PackId& pack) { packs_.insert(pack); }
  void add(const std::set<PackId>& packs) { packs_.insert(packs.begin(), packs.end()); }
  bool contains(const PackId& pack) const { return packs_.contains(pack); }
  bool empty() const { return packs_.empty(); }

  /// Leaves out what the log says already, and packs that could not be read because gc took them.
  std::vector<Change> changes(IndexedLog& log) const {
    return log.query([&](Index& index) {
      std::vector<Change> changes;
      for (const PackId& id : packs_) {
        const auto status = index.find_pack(id);
        if (status && !status->is_dropped() && !status->is_suspect) {
          changes.emplace_back(SuspectPack{id});
        }
      }
      return changes;
    });
  }

 private:
  std::set<PackId> packs_;
};

}  // namespace tensorcas
