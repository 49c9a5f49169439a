#include <fmt/core.h>

#include "store/device/available_memory.h"
#include "store/follow/download_once.h"
#include "store/follow/log_watcher.h"
#include "store/log/marker.h"
#include "store/read/follower_cache.h"
#include "store/read/load.h"
#include "store/read/read_session.h"
#include "store/runs/history.h"
#include "tensorcas/display.h"
#include "tensorcas/follow.h"

namespace tensorcas {
namespace {

/// The snapshot that a load of the checkpoint means. Within a folder, that is the `member` that the
/// follower has taken so far, if it is there.
std::optional<NameRecord> weights_of(NameIndex names, const std::string& checkpoint,
                                     const std::string& member) {
  if (auto record = names.find({kSnapshots, checkpoint + member})) return record;
  const auto weights = weights_among(snapshots_of(names, checkpoint), checkpoint);
  return names.find({kSnapshots, weights.value_or(checkpoint)});
}

}  // namespace

class Follower::Impl {
  struct Checkpoint {
    std::string name;
    NameRecord weights;
  };

  struct UpdateSession : ReadSession {
    using ReadSession::ReadSession;

    std::optional<Marker> marker;
  };

 public:
  Impl(std::shared_ptr<const StoreContext> store, std::string prefix, WatchOptions options)
      : store_(std::move(store)),
        prefix_(std::move(prefix)),
        watcher_(*store_, std::move(options)),
        cache_(std::make_shared<FollowerCache>(store_->options.host_budget != 0
                                                   ? store_->options.host_budget
                                                   : default_host_budget(0))) {}

  bool fetch(const std::function<void(Snapshot)>& read,
             std::optional<std::chrono::milliseconds> timeout, const Hooks& hooks) {
    using Clock = LogWatcher::Clock;
    fetched_.reset();
    const auto deadline = timeout ? Clock::now() + *timeout : Clock::time_point::max();
    return watcher_.poll(deadline, hooks, [&](bool is_last) {
      Outcome outcome = Outcome::kDeleted;
      while (outcome == Outcome::kDeleted && !watcher_.should_stop())
        outcome = attempt(read, is_last, hooks);
      return outcome == Outcome::kFetched;
    });
  }

  const std::string& checkpoint() const {
    if (!fetched_) throw InvalidArgumentError("the follower has no update; call fetch() first");
    return fetched_->name;
  }

  void accept() {
    checkpoint();
    if (is_accepted(*fetched_)) return;
    accepted_ = fetched_;
    watcher_.mark(position_);
    cache_->accept_update();
    holds_gc_back_ = false;
  }

 private:
  enum class Outcome { kNothingNew, kDeleted, kFetched };

  Outcome attempt(const std::function<void(Snapshot)>& read, bool must_be_sure,
                  const Hooks& hooks) {
    const auto counter = std::make_shared<CountingBackend>(store_->backend);
    const std::shared_ptr<Backend> files =
        counter->is_remote() ? downloading_once(counter) : counter;
    if (!watcher_.has_news(*files, must_be_sure)) return Outcome::kNothingNew;
    watcher_.mark(std::nullopt);

    const auto session = std::make_shared<UpdateSession>(*store_, counter, files);
    session->cache = cache_;
    std::optional<Checkpoint> newest = session->log.query([&](Index& index) {
      position_ = index.head().position;
      return newest_checkpoint(index.names());
    });
    if (!newest || is_accepted(*newest)) {
      watcher_.mark(position_);
      return Outcome::kNothingNew;
    }
    if (holds_gc_back_ && !store_->options.readonly) {
      session->marker.emplace(*session->files, position_.record, Marker::When::kIfNeeded);
      unless_unreadable([&] {  // Reading needs no right to write.
        session->marker->need();
        return true;
      });
    }

    cache_->begin_update();
    try {
      Reader reader(store_, hooks, session);
      NameRecord record = reader.resolve(newest->weights.name);
      if (record.address != newest->weights.address) return Outcome::kDeleted;
      read(Snapshot(std::move(reader), std::move(record)));
    } catch (const NotFoundError&) {
      const std::optional<NameRecord> now = store_->open_log().find(newest->weights.name);
      if (now && now->address == newest->weights.address) throw;
      holds_gc_back_ = true;
      return Outcome::kDeleted;
    }
    fetched_ = std::move(newest);
    return Outcome::kFetched;
  }

  bool is_accepted(const Checkpoint& checkpoint) const {
    return accepted_ && accepted_->name == checkpoint.name &&
           accepted_->weights.address == checkpoint.weights.address;
  }

  /// A folder gets its snapshots one by one, so the newest may still lack its weights.
  std::optional<Checkpoint> newest_checkpoint(NameIndex names) const {
    const std::optional<std::string> latest = latest_checkpoint(names, prefix_);
    if (!latest) return std::nullopt;
    const std::string member =
        accepted_ ? accepted_->weights.name.text.substr(accepted_->name.size()) : "/model";
    if (auto weights = weights_of(names, *latest, member))
      return Checkpoint{*latest, std::move(*weights)};

    const auto earlier = names.latest({kSnapshots, prefix_}, [&](const NameRecord& record) {
      return covers(prefix_, record.name.text) && place_of(record.name.text).checkpoint != *latest;
    });
    if (!earlier) return std::nullopt;
    const std::string name = place_of(earlier->name.text).checkpoint;
    if (auto weights = weights_of(names, name, member))
      return Checkpoint{name, std::move(*weights)};
    throw NotFoundError(fmt::format(
        "{} is a folder of snapshots, and none of them is known to hold the weights; save those as "
        "{}, or in a run of their own",
        quote(name), quote(name + "/model")));
  }

  std::shared_ptr<const StoreContext> store_;
  std::string prefix_;
  LogWatcher watcher_;
  std::shared_ptr<FollowerCache> cache_;
  LogPosition position_;
  std::optional<Checkpoint> fetched_;
  std::optional<Checkpoint> accepted_;
  /// An update is brief, and not worth a marker, unless it is the first or gc has overtaken one.
  bool holds_gc_back_ = true;
};

Follower::Follower(std::shared_ptr<const StoreContext> store, std::string prefix,
                   WatchOptions options)
    : impl_(std::make_unique<Impl>(std::move(store), std::move(prefix), std::move(options))) {}
Follower::Follower(Follower&&) noexcept = default;
Follower& Follower::operator=(Follower&&) noexcept = default;
Follower::~Follower() = default;

bool Follower::fetch(const std::function<void(Snapshot)>& read,
                     std::optional<std::chrono::milliseconds> timeout, const Hooks& hooks) {
  return impl_->fetch(read, timeout, hooks);
}

std::optional<Patch> Follower::fetch(std::span<const TensorToFill> tensors,
                                     std::optional<std::chrono::milliseconds> timeout,
                                     const Hooks& hooks) {
  std::optional<Patch> patch;
  fetch([&](Snapshot next) { patch = prepare_to_fill(std::move(next), tensors); }, timeout, hooks);
  return patch;
}

const std::string& Follower::checkpoint() const { return impl_->checkpoint(); }

void Follower::accept() { impl_->accept(); }

}  // namespace tensorcas
