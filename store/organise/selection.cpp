#include "store/organise/selection.h"

#include "store/runs/history.h"
#include "support/unless_damaged.h"

namespace tensorcas {

std::string without_final_slash(const std::string& name) {
  return name.substr(0, name.size() - (name.size() > 1 && name.ends_with('/') ? 1 : 0));
}

Selection::Selection(const SharedContext& store, const std::string& name)
    : given_(name), root_(without_final_slash(name)) {
  if (name.empty()) throw InvalidArgumentError("the name is empty; give a snapshot or a run");
  IndexedLog log = store->open_log();
  if (given_ != root_ && log.find({kSnapshots, given_})) root_ = given_;
  const std::optional<NameRecord> own = log.find({kSnapshots, root_});
  const auto has_names_below = [&](Index& index) {
    return index.names().latest({kSnapshots, root_ + '/'}, [](auto&) { return true; }).has_value();
  };
  if (!own || (given_ == root_ && !log.query(has_names_below))) return;
  // Only an import has attachments.
  is_import_ = unless_damaged([&] {
                 return !Snapshot({store, {}}, *own).attachments().empty();
               }).value_or(false);
}

std::vector<NameRecord> Selection::records(IndexedLog& log) const {
  std::vector<NameRecord> records = log.query([&](Index& index) {
    NameIndex names = index.names();
    const std::optional<NameRecord> own = names.find({kSnapshots, root_});
    if (own && given_ == root_ && !is_import_) return snapshots_of(names, root_);
    std::vector<NameRecord> all = names.starting_with({kSnapshots, root_ + '/'});
    if (own && is_import_) {
      const auto is_older = [&](const NameRecord& each) {
        return names.is_older(each.name, own->name);
      };
      all.insert(std::ranges::find_if(all, is_older), *own);
    }
    return all;
  });
  if (records.empty()) records.push_back(log.resolve({kSnapshots, given_}));
  std::ranges::reverse(records);
  return records;
}

}  // namespace tensorcas
