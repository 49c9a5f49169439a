#include "clients/capture/fingerprint_queue.h"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "support/fork.h"
#include "support/text.h"

namespace tensorcas::capture {
namespace {

using Job = FingerprintQueue::Job;

constexpr std::uint64_t kMostJobs = 256;
/// The pause after a commit, unless somebody waits or the queue fills up.
constexpr std::chrono::milliseconds kPause(250);

void commit_fingerprints(const std::vector<Job*>& jobs) {
  std::vector<Node> keys;
  std::vector<Node> fingerprints;
  NameChanges changes;
  std::set<Address> known;
  for (Job* job : jobs) {
    Node node = job->keys.to_node();
    Fingerprint fingerprint{node.address(), job->data_shapes};
    if (known.insert(fingerprint.keys).second) keys.push_back(std::move(node));
    for (const Address& each : job->digests.get()) fingerprint.digests.push_back(shortened(each));
    job->record.address = fingerprints.emplace_back(fingerprint.to_node()).address();
    std::erase_if(changes.set,
                  [&](const NameRecord& each) { return each.name.text == job->record.name.text; });
    changes.set.push_back(job->record);
  }
  Transaction transaction = jobs.front()->store.begin();
  transaction.put_nodes(keys);
  transaction.put_nodes(fingerprints);
  transaction.commit([&](const FindName& /*find*/) { return changes; });
}

/// Returns the failures.
std::vector<std::string> store_fingerprints(std::vector<Job> jobs) {
  std::map<std::string, std::vector<Job*>> by_store;
  for (Job& job : jobs) by_store[job.store.location()].push_back(&job);
  std::vector<std::string> failures;
  for (const auto& [location, its_jobs] : by_store) {
    try {
      commit_fingerprints(its_jobs);
    } catch (const std::exception& error) {
      const std::size_t more = its_jobs.size() - 1;
      failures.push_back(fmt::format(
          "the fingerprint {}{} could not be stored: {}", quote(its_jobs.front()->record.name.text),
          more > 0 ? fmt::format(" and {} more", more) : "", to_utf8(error.what())));
    }
  }
  return failures;
}

void finish_fingerprints_at_exit() {
  FingerprintQueue::instance().wait({});
  for (const std::string& failure : FingerprintQueue::instance().take_failures())
    std::fprintf(stderr, "tensorcas: %s\n", failure.c_str());
}

}  // namespace

FingerprintQueue& FingerprintQueue::instance() {
  // It is never destroyed, because its thread works on during exit.
  static auto& queue = *new PerProcess<FingerprintQueue>;
  return queue.get();
}

void FingerprintQueue::push(Job job, const Hooks& hooks) {
  [[maybe_unused]] static const int registered = std::atexit(finish_fingerprints_at_exit);
  std::unique_lock lock(mutex_);
  if (pushed_ - done_ >= kMostJobs) wait_until_done(pushed_ - kMostJobs + 1, lock, hooks);
  try {
    if (!is_running_) std::thread([this] { run(); }).detach();
  } catch (const std::system_error& error) {
    throw IoError(error.code().value(),
                  "cannot start a thread to store fingerprints; raise the limit on threads");
  }
  is_running_ = true;
  waiting_.push_back(std::move(job));
  ++pushed_;
  if (waiting_.size() >= kMostJobs / 2) changed_.notify_all();
}

void FingerprintQueue::wait(const Hooks& hooks) {
  std::unique_lock lock(mutex_);
  wait_until_done(pushed_, lock, hooks);
}

std::vector<std::string> FingerprintQueue::take_failures() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failures_, {});
}

void FingerprintQueue::wait_until_done(std::uint64_t count, std::unique_lock<std::mutex>& lock,
                                       const Hooks& hooks) {
  wanted_ = std::max(wanted_, count);
  changed_.notify_all();
  while (!changed_.wait_for(lock, std::chrono::milliseconds(100), [&] { return done_ >= count; })) {
    lock.unlock();
    if (hooks.progress) hooks.progress(0, 0);
    lock.lock();
  }
}

void FingerprintQueue::run() {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    std::vector<Job> jobs = std::exchange(waiting_, {});
    const std::size_t count = jobs.size();
    lock.unlock();
    const std::vector<std::string> failures = store_fingerprints(std::move(jobs));
    lock.lock();
    failures_.insert(failures_.end(), failures.begin(), failures.end());
    done_ += count;
    changed_.notify_all();
    changed_.wait_for(lock, kPause,
                      [&] { return wanted_ > done_ || waiting_.size() >= kMostJobs / 2; });
  }
  is_running_ = false;
}

}  // namespace tensorcas::capture
