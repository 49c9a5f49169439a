#include "store/follow/log_watcher.h"

#include <algorithm>
#include <cerrno>
#include <thread>

#include "store/backend/file_names.h"
#include "store/log/log_tail.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

using std::chrono::milliseconds;

/// The first is how a URL fails, and the others how a shared file system does.
bool is_outage(const IoError& error) {
  constexpr std::array kCodes = {ETIMEDOUT, ESTALE,   EIO,          ENOTCONN,   ECONNABORTED,
                                 EHOSTDOWN, ENETDOWN, EHOSTUNREACH, ENETUNREACH};
  return std::ranges::count(kCodes, error.code()) > 0;
}

}  // namespace

void expect_in_place(const StoreContext& store) {
  if (store.backend->is_remote() || store.backend->open(kConfigFile)) return;
  throw IoError(ESTALE, "the store " + quote(store.backend->location()) +
                            " is gone; put it back, or open it in its new place");
}

LogWatcher::LogWatcher(const StoreContext& store, WatchOptions options)
    : store_(store), options_(std::move(options)) {
  if (options_.interval > milliseconds()) return;
  const bool is_far = store.backend->is_remote() || store.backend->lag() > milliseconds();
  options_.interval = milliseconds(is_far ? 250 : 20);
}

bool LogWatcher::poll(Clock::time_point deadline, const Hooks& hooks,
                      const std::function<bool(bool is_last)>& look) {
  for (;; pause(deadline, hooks)) {
    const bool is_last = Clock::now() >= deadline || should_stop();
    try {
      const bool has_found = look(is_last);
      is_out_ = false;
      if (has_found || is_last) return has_found;
    } catch (const IoError& error) {
      if (is_last || !is_outage(error)) throw;
      if (!std::exchange(is_out_, true) && !should_stop())
        warn(std::string(error.what()) + "; it keeps trying");
    }
  }
}

void LogWatcher::pause(Clock::time_point deadline, const Hooks& hooks) const {
  const Clock::time_point end = std::min(deadline, Clock::now() + options_.interval);
  do {
    std::this_thread::sleep_until(std::min(end, Clock::now() + milliseconds(100)));
    if (hooks.progress) hooks.progress(0, 0);
  } while (Clock::now() < end && !should_stop());
}

void LogWatcher::mark(const std::optional<LogPosition>& position) {
  mark_ = position;
  idle_polls_ = 0;
}

bool LogWatcher::has_news(Backend& files, bool must_be_sure) {
  expect_in_place(store_);
  if (!mark_) return true;
  if (!files.is_remote()) {
    const LogPosition now =
        store_.open_log().query([](Index& index) { return index.head().position; });
    return now.record != mark_->record || now.checksum != mark_->checksum;
  }
  const std::uint64_t next = mark_->record + 1;
  if (must_be_sure) return files.open(log_file(next)) != nullptr || !has_fence(files, *mark_);
  // The next record may have come and gone, which only a fence can tell. Or it may have been lost.
  ++idle_polls_;
  if (idle_polls_ % 4 == 2) return !has_fence(files, *mark_);
  return files.open(log_file(next, idle_polls_ % 16 == 0 ? kSpareLogFolder : kLogFolder)) !=
         nullptr;
}

}  // namespace tensorcas
