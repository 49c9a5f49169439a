#include "store/follow/keep_pushing.h"

#include <algorithm>
#include <map>
#include <set>

#include "store/follow/log_watcher.h"
#include "store/maintenance/maintenance.h"
#include "store/runs/history.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

using Version = std::pair<Address, std::string>;

Version version_of(const NameRecord& record) { return {record.address, record.meta}; }

class Pusher {
 public:
  Pusher(const std::shared_ptr<const StoreContext>& source,
         const std::shared_ptr<const StoreContext>& target, const PushOptions& options,
         const WatchOptions& watch, const std::function<void(const PushResult&)>& pushed)
      : source_(source),
        target_(target),
        options_(options),
        pushed_(pushed),
        watcher_(*source, watch) {}

  bool run() {
    watcher_.poll(LogWatcher::Clock::time_point::max(), options_.hooks, [&](bool is_last) {
      try {
        if (watcher_.has_news(*source_->backend, is_last)) push_what_is_new();
      } catch (const ConflictError&) {  // The target's gc was quicker. The next poll tries again.
        if (is_last) throw;
      }
      return false;
    });
    return is_complete_;
  }

 private:
  void push_what_is_new() {
    watcher_.mark(std::nullopt);
    LogPosition position;
    const std::vector<NameRecord> records = source_->open_log().query([&](Index& index) {
      position = index.head().position;
      return covered(index.names());
    });

    std::map<std::string, Version> versions;
    PushOptions additions = options_;
    additions.names.clear();
    PushOptions replacements = additions;
    replacements.overwrite = true;
    IndexedLog target_log = target_->open_log();
    for (const NameRecord& ours : records) {
      const std::string& name = ours.name.text;
      versions[name] = version_of(ours);
      const auto known = dealt_with_.find(name);
      if (known != dealt_with_.end() && known->second == version_of(ours)) continue;
      const std::optional<NameRecord> theirs = target_log.find(ours.name);
      std::set<Address>& own = own_[name];
      std::erase_if(own, [&](const Address& each) { return !theirs || each != theirs->address; });
      own.insert(ours.address);
      if (!theirs || (theirs->address == ours.address && !options_.overwrite)) {
        additions.names.push_back(name);
      } else if (options_.overwrite || own.contains(theirs->address)) {
        replacements.names.push_back(name);
      } else {
        refuse(name);
      }
    }
    has_begun_ = true;
    push(additions);
    push(replacements);
    dealt_with_ = std::move(versions);
    watcher_.mark(position);
  }

  std::vector<NameRecord> covered(NameIndex names) const {
    const std::string& prefix = options_.prefix;
    std::vector<NameRecord> records = names_under(names, {options_.space, prefix});
    if (prefix.ends_with('/')) {  // A push takes this one too, if an import made it.
      if (auto folder = names.find({options_.space, prefix.substr(0, prefix.size() - 1)}))
        records.push_back(std::move(*folder));
    }
    const std::vector<std::string>& only = options_.names;
    std::erase_if(records, [&](const NameRecord& record) {
      return !only.empty() && std::ranges::count(only, record.name.text) == 0;
    });
    return records;
  }

  /// At the start somebody is there to see an error. Later, the other snapshots matter more.
  void refuse(const std::string& name) {
    const std::string problem =
        "the target has another " + quote(name) + "; remove it there, or push with overwrite";
    if (!has_begun_) throw InvalidArgumentError(problem);
    leave_out(problem);
  }

  void leave_out(const std::string& problem) {
    is_complete_ = false;
    watcher_.warn(problem);
  }

  void push(const PushOptions& options) {
    if (options.names.empty()) return;
    try {
      const PushResult result = push_names(source_, target_, options);
      // The source may have been saved again since it was listed.
      IndexedLog target_log = target_->open_log();
      for (const std::string& name : result.names) {
        if (const auto sent = target_log.find({options.space, name}))
          own_[name].insert(sent->address);
      }
      if (pushed_ && !result.names.empty()) pushed_(result);
    } catch (const CorruptError& error) {
      leave_out(error.what());
    }
  }

  const std::shared_ptr<const StoreContext>& source_;
  const std::shared_ptr<const StoreContext>& target_;
  const PushOptions& options_;
  const std::function<void(const PushResult&)>& pushed_;
  LogWatcher watcher_;
  /// These are not sent again, even if somebody prunes them from the target.
  std::map<std::string, Version> dealt_with_;
  /// For each name, the snapshots that came from the source. Only those may be replaced.
  std::map<std::string, std::set<Address>> own_;
  bool has_begun_ = false;
  bool is_complete_ = true;
};

}  // namespace

bool keep_pushing(const std::shared_ptr<const StoreContext>& source,
                  const std::shared_ptr<const StoreContext>& target, const PushOptions& options,
                  const WatchOptions& watch, const std::function<void(const PushResult&)>& pushed) {
  target->check_writable();
  return Pusher(source, target, options, watch, pushed).run();
}

}  // namespace tensorcas
