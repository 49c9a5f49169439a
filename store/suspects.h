#pragma once

#include <set>

#include "store/catalog.h"

namespace tensorcas {

/// The packs in which an operation has met damage, on their way to the log.
class Suspects {
 public:
  /// Either the copy or its base is at fault.
  void add(const Source& failed) {
    packs_.insert(failed.copy.pack);
    if (failed.base) packs_.insert(failed.base->pack);
  }
  void add(const PackId& pack) { packs_.insert(pack); }
  bool empty() const { return packs_.empty(); }

  /// Leaves out what the log says already, and packs that could not be read because gc took them.
  std::vector<Change> changes(Catalog& catalog) const {
    return catalog.query([&](Index& index) {
      std::vector<Change> changes;
      for (const PackId& id : packs_) {
        const auto status = index.pack(id);
        if (status && status->state != PackStatus::State::kDropped && !index.is_suspect(id)) {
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
