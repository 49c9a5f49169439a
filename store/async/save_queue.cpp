#include "store/async/save_queue.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

#include "store/async/async_save.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

struct Queues {
  std::mutex mutex;
  std::map<std::string, SaveQueue> by_location;
};

Queues& queues() {
  static auto& instance = *new PerProcess<Queues>;  // Never destroyed: saves finish during exit.
  return instance.get();
}

}  // namespace

PendingSave finished_save(const SaveResult& result) {
  const auto outcome = std::make_shared<SaveOutcome>();
  outcome->result = result;
  outcome->done = true;
  return PendingSave(outcome);
}

SaveQueue& SaveQueue::of(const StoreContext& store) {
  const std::lock_guard lock(queues().mutex);
  return queues().by_location[store.backend->location()];
}

Budget& SaveQueue::staging_budget(Device device) {
  const std::lock_guard lock(mutex_);
  return staging_[device];
}

std::shared_ptr<SaveOutcome> SaveQueue::push(std::string name, std::function<SaveResult()> work) {
  [[maybe_unused]] static const int registered = std::atexit(finish_saves_at_exit);
  auto outcome = std::make_shared<SaveOutcome>();
  outcome->name = std::move(name);
  const std::lock_guard lock(mutex_);
  jobs_.push_back({outcome, std::move(work), StartGate::of_this_thread()});
  try {
    if (jobs_.size() == 1) std::thread([this] { run(); }).detach();
  } catch (const std::system_error& error) {
    jobs_.clear();
    throw IoError(error.code().value(), "cannot start a thread to save in; use save() instead");
  }
  return outcome;
}

void SaveQueue::hold_back(std::weak_ptr<AsyncSave> work) {
  const std::lock_guard lock(mutex_);
  std::erase_if(held_back_, [](const auto& each) { return each.expired(); });
  held_back_.push_back(std::move(work));
}

void SaveQueue::start_held_back() {
  std::unique_lock lock(mutex_);
  const auto all = std::exchange(held_back_, {});
  lock.unlock();
  for (const auto& each : all) {
    if (const auto work = each.lock()) work->start();
  }
}

void SaveQueue::end_postponements() {
  const std::lock_guard lock(mutex_);
  for (const Job& job : jobs_) {
    if (job.gate) job.gate->open();
  }
}

void SaveQueue::promise(const SaveOutcome& save, std::shared_ptr<const AddressSet> chunks) {
  const std::lock_guard lock(mutex_);
  if (!jobs_.empty() && jobs_.back().outcome.get() == &save)
    jobs_.back().promised = std::move(chunks);
}

std::vector<std::shared_ptr<const AddressSet>> SaveQueue::promises() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<const AddressSet>> all;
  for (const Job& job : jobs_) {
    if (job.promised) all.push_back(job.promised);
  }
  return all;
}

void SaveQueue::check_parent(const StoreContext& store, const SaveOptions& options) {
  if (!options.parent || options.parent->empty() || last(&*options.parent)) return;
  store.open_log().resolve({kSnapshots, *options.parent});
}

std::optional<PendingSave> SaveQueue::last(const std::string* name) {
  const std::lock_guard lock(mutex_);
  for (auto job = jobs_.rbegin(); job != jobs_.rend(); ++job) {
    const std::string& saving = job->outcome->name;
    if (job->outcome->handed_out &&
        (name == nullptr || saving == *name || saving.starts_with(*name + '/'))) {
      return PendingSave(job->outcome);
    }
  }
  return std::nullopt;
}

void SaveQueue::wait(const Hooks& hooks, const std::string* name) {
  if (const auto save = last(name)) {
    end_postponements();
    save->wait(hooks);
  }
}

std::shared_ptr<SaveOutcome> SaveQueue::take_unseen_failure(const std::string* name) {
  const std::lock_guard lock(mutex_);
  std::erase_if(failed_, [](const auto& outcome) { return outcome->seen.load(); });
  for (const std::shared_ptr<SaveOutcome>& outcome : failed_) {
    const bool matches = outcome->handed_out && (name == nullptr || outcome->name == *name);
    if (matches && !outcome->seen.exchange(true)) return outcome;
  }
  return nullptr;
}

bool SaveQueue::has_unseen_failure() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(failed_,
                             [](const auto& each) { return each->handed_out && !each->seen; });
}

void SaveQueue::throw_unseen_failure(const std::string& saved) {
  const std::shared_ptr<SaveOutcome> outcome = take_unseen_failure(nullptr);
  if (!outcome) return;
  try {
    std::rethrow_exception(outcome->failure);
  } catch (Error& error) {
    if (!saved.empty()) error.add_context(quote(saved) + " is saved, but an earlier one is not");
    throw;
  }
}

void SaveQueue::throw_unseen_failure_of(const std::string& name) {
  if (const auto outcome = take_unseen_failure(&name)) std::rethrow_exception(outcome->failure);
}

void SaveQueue::run() {
  std::unique_lock lock(mutex_);
  while (!jobs_.empty()) {
    const std::shared_ptr<SaveOutcome> outcome = jobs_.front().outcome;
    auto work = std::exchange(jobs_.front().work, nullptr);
    const std::shared_ptr<StartGate> gate = jobs_.front().gate;
    lock.unlock();
    if (gate) gate->wait();
    try {
      outcome->result = work();
    } catch (Error& error) {
      error.add_context("the background save of " + quote(outcome->name) + " failed");
      outcome->failure = std::current_exception();
    } catch (...) {
      outcome->failure = std::current_exception();
    }
    work = nullptr;  // Its memory and its marker go before anybody hears that it is done.

    lock.lock();
    jobs_.pop_front();
    if (outcome->failure) {
      failed_.push_back(outcome);
      // Those that counted on this one will fail too.
      for (Job& job : jobs_) job.promised.reset();
    }
    const std::lock_guard guard(outcome->mutex);
    outcome->done = true;
    outcome->finished.notify_all();
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only a failure to allocate or lock is left.
bool finish_pending_saves() noexcept {
  bool all_saved = true;
  std::vector<SaveQueue*> all;
  {
    const std::lock_guard lock(queues().mutex);
    for (auto& [location, queue] : queues().by_location) all.push_back(&queue);
  }
  for (SaveQueue* queue : all) {
    queue->wait({});
    while (true) {
      try {
        queue->throw_unseen_failure();
        break;
      } catch (const std::exception& error) {
        std::fprintf(stderr, "tensorcas: %s\n", error.what());
      } catch (...) {
        std::fputs("tensorcas: a background save failed\n", stderr);
      }
      all_saved = false;
    }
  }
  return all_saved;
}

void finish_saves_at_exit() noexcept {
  // glibc goes on with the remaining handlers when one of them calls exit().
  const auto fail = [](int status, void* /*unused*/) {
    if (status == EXIT_SUCCESS) std::exit(EXIT_FAILURE);
  };
  if (!finish_pending_saves()) on_exit(fail, nullptr);
}

bool PendingSave::done() const { return outcome_->done; }

void PendingSave::wait(const Hooks& hooks) const {
  if (done()) return;
  if (outcome_->process != fork_depth()) {
    throw InvalidArgumentError("the save of " + quote(outcome_->name) +
                               " runs in the process that this one was forked from; wait there");
  }
  std::unique_lock lock(outcome_->mutex);
  const auto report = [&] {
    if (hooks.progress) hooks.progress(0, 0);
  };
  wait_for(
      outcome_->finished, lock, [&] { return done(); }, report);
}

SaveResult PendingSave::get() const {
  outcome_->seen = true;
  return peek();
}

SaveResult PendingSave::peek() const {
  wait();
  if (outcome_->failure) std::rethrow_exception(outcome_->failure);
  return outcome_->result;
}

}  // namespace tensorcas
