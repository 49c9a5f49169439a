#include "store/follow/keep_pushing.h"

#include <map>
#include <set>

#include "store/follow/log_watcher.h"
#include "store/maintenance/maintenance.h"
#include "store/maintenance/push.h"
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
      } catch (const IoError& error) {
        if (!is_last) throw;
        leave_out(std::string("the last snapshots were not pushed: ") + error.what());
      }
      return false;
    });
    return is_complete_;
  }

 private:
  void push_what_is_new() {
    watcher_.mark(std::nullopt);
    expect_in_place(*target_);
    // This comes before the listing, so that the next poll notices any commit in between.
    const LogPosition position =
        source_->open_log().query([](Index& index) { return index.head().position; });

    std::map<std::string, Version> versions;
    std::vector<NameRecord> additions;
    std::vector<NameRecord> replacements;
    IndexedLog target_log = target_->open_log();
    for (const NameRecord& ours : records_to_push(source_, options_)) {
      const std::string& name = ours.name.text;
      versions[name] = version_of(ours);
      const auto known = dealt_with_.find(name);
      if (known != dealt_with_.end() && known->second == version_of(ours)) continue;
      const std::optional<NameRecord> theirs = target_log.find(ours.name);
      if (!theirs || theirs->address == ours.address) {
        additions.push_back(ours);
      } else if (options_.overwrite || own_[name].contains(theirs->address)) {
        replacements.push_back(ours);
      } else {
        refuse("the target has another " + quote(name) +
               "; remove it there, or push with overwrite");
        continue;
      }
      own_[name] = {ours.address};
      if (theirs) own_[name].insert(theirs->address);
    }
    has_begun_ = true;
    push(additions, options_.overwrite);
    // The target may have pinned any of these, so each gets a push and a report of its own.
    for (const NameRecord& record : replacements) push({&record, 1}, /*overwrite=*/true);
    dealt_with_ = std::move(versions);
    watcher_.mark(position);
  }

  /// At the start somebody is there to see an error. Later, the other snapshots matter more.
  void refuse(const std::string& problem) {
    if (!has_begun_) throw InvalidArgumentError(problem);
    leave_out(problem);
  }

  void leave_out(const std::string& problem) {
    is_complete_ = false;
    watcher_.warn(problem);
  }

  void push(std::span<const NameRecord> records, bool overwrite) {
    if (records.empty()) return;
    PushOptions options = options_;
    options.overwrite = overwrite;
    options.names.clear();
    for (const NameRecord& record : records) options.names.push_back(record.name.text);
    try {
      report(push_names(source_, target_, options));
    } catch (const CorruptError& error) {
      leave_out(error.what());
    } catch (const InvalidArgumentError& error) {
      push_one_by_one(records, overwrite, error);
    } catch (const NotFoundError& error) {
      push_one_by_one(records, overwrite, error);
    }
  }

  /// A name that cannot be pushed, such as one that the target has pinned, must not hold up the
  /// others. If the source has changed that name meanwhile, the next poll deals with it.
  void push_one_by_one(std::span<const NameRecord> records, bool overwrite, const Error& error) {
    if (records.size() > 1) {
      for (const NameRecord& record : records) push({&record, 1}, overwrite);
      return;
    }
    const std::optional<NameRecord> now = source_->open_log().find(records.front().name);
    if (now && version_of(*now) == version_of(records.front())) leave_out(error.what());
  }

  void report(const PushResult& result) {
    // The source may have been saved again since it was listed.
    IndexedLog target_log = target_->open_log();
    for (const std::string& name : result.names) {
      if (const auto sent = target_log.find({options_.space, name}))
        own_[name].insert(sent->address);
    }
    if (pushed_ && !result.names.empty()) pushed_(result);
  }

  const std::shared_ptr<const StoreContext>& source_;
  const std::shared_ptr<const StoreContext>& target_;
  const PushOptions& options_;
  const std::function<void(const PushResult&)>& pushed_;
  LogWatcher watcher_;
  /// These are not sent again, even if somebody prunes them from the target.
  std::map<std::string, Version> dealt_with_;
  /// For each name, the snapshots that the source has had under it while this process watched. Only
  /// those may be replaced. Others may be somebody else's, even if the source has a copy of them.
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
