#include "store/log/marker.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <fstream>
#include <mutex>
#include <set>

#include "store/backend/reserve.h"
#include "support/checksum.h"
#include "support/text.h"

namespace tensorcas {
namespace {

constexpr std::string_view kPrefix = "busy-";

std::int64_t now_s() {
  return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
}

/// Equal only for processes that see each other's ids. 0 if that cannot be told.
std::uint64_t this_host() {
  std::string boot;
  struct stat pids {};
  const auto delay = delay_fork();
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  if (boot.empty() || stat("/proc/self/ns/pid", &pids) != 0) return 0;
  return checksum(bytes_of(boot), pids.st_ino);
}

/// This process's own. A failing disk can keep the file of one that has ended.
struct Running {
  std::mutex mutex;
  std::set<WriterTag> tags;
};

Running& running() {
  static auto& instance = *new PerProcess<Running>;  // Never destroyed: saves finish during exit.
  return instance.get();
}

void set_running(WriterTag tag, bool is_running) {
  const std::lock_guard lock(running().mutex);
  if (is_running) {
    running().tags.insert(tag);
  } else {
    running().tags.erase(tag);
  }
}

}  // namespace

std::string MarkerInfo::file() const {
  return std::string(kPrefix) + to_hex(std::as_bytes(std::span(this, 1)));
}

bool MarkerInfo::has_expired(std::chrono::seconds grace) const {
  const std::int64_t now = now_s();
  if (began_at_s == 0 || began_at_s <= now - grace.count() || began_at_s >= now + grace.count()) {
    return true;
  }
  if (host == 0 || host != this_host() || pid <= 0) return false;
  if (pid != getpid()) return kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH;
  const std::lock_guard lock(running().mutex);
  return !running().tags.contains(tag);
}

std::vector<MarkerInfo> list_markers(Backend& backend) {
  std::vector<MarkerInfo> markers;
  for (const std::string_view name : backend.list("")) {
    MarkerInfo marker;
    if (name.starts_with(kPrefix) &&
        from_hex(name.substr(kPrefix.size()), std::as_writable_bytes(std::span(&marker, 1)))) {
      markers.push_back(marker);
    }
  }
  return markers;
}

void mark_upgrade(Backend& backend) {
  const MarkerInfo marker{.position = UINT64_MAX, .began_at_s = now_s(), .tag = kUpgradeTag};
  put_using_reserve(backend, marker.file(), {});
}

Marker::Marker(Backend& backend, std::uint64_t position, When when)
    : backend_(backend), info_{position, now_s(), /*host=*/0, getpid(), random_word()} {
  if (when == When::kNow) need();
}

void Marker::need() {
  if (has_file_) return;
  info_.host = this_host();
  set_running(info_.tag, true);
  try {
    backend_.touch(info_.file());
    has_file_ = true;
  } catch (...) {
    set_running(info_.tag, false);
    throw;
  }
}

Marker::~Marker() {
  if (!has_file_ || info_.pid != getpid()) return;
  try {
    const bool was_committed = is_lent_ && !backend_.open(info_.file());
    if (abandoned_ && !was_committed) backend_.touch(MarkerInfo{.tag = info_.tag}.file());
    backend_.remove(info_.file());
  } catch (const std::exception&) {
    // It expires.
  }
  set_running(info_.tag, false);
}

}  // namespace tensorcas
