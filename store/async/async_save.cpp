#include "store/async/async_save.h"

#include "store/async/stager.h"

namespace tensorcas {
namespace {

class StagingThread {
 public:
  StagingThread() { active = true; }
  StagingThread(const StagingThread&) = delete;
  StagingThread& operator=(const StagingThread&) = delete;
  ~StagingThread() { active = false; }

  static inline thread_local bool active = false;
};

}  // namespace

bool AsyncSave::is_staging() { return StagingThread::active; }

AsyncSave::AsyncSave(std::shared_ptr<const StoreContext> store, std::string name,
                     std::span<const StorageSource> sources, const GapMasks* masks, Work work)
    : store_(std::move(store)),
      name_(std::move(name)),
      work_(std::move(work)),
      staged_(sources, masks) {}

PendingSave AsyncSave::stage_and_start(const SaveOptions& options, std::uint64_t metadata_size) {
  fill(options, metadata_size, [&](AddressSet from_gpus) {
    auto chunks = std::make_shared<const AddressSet>(std::move(from_gpus));
    start();
    SaveQueue::of(*store_).promise(*outcome_, std::move(chunks));
  });
  return start();
}

void AsyncSave::stage(const SaveOptions& options, std::uint64_t metadata_size) {
  is_watched_ = true;
  fill(options, metadata_size,
       [&](const AddressSet& /*staged*/) { SaveQueue::of(*store_).hold_back(weak_from_this()); });
}

void AsyncSave::keep_only(std::vector<bool> buffers) {
  const std::lock_guard lock(mutex_);
  if (!outcome_) staged_.keep_only(std::move(buffers));
}

PendingSave AsyncSave::start() {
  const std::lock_guard lock(mutex_);
  if (!outcome_) {
    outcome_ =
        SaveQueue::of(*store_).push(name_, [self = shared_from_this()] { return self->run(); });
    if (is_watched_) outcome_->seen = true;
  }
  if (is_staged_) outcome_->handed_out = true;
  return PendingSave(outcome_);
}

void AsyncSave::fill(const SaveOptions& options, std::uint64_t metadata_size,
                     const std::function<void(AddressSet)>& then) {
  const StagingThread staging;
  SaveQueue& queue = SaveQueue::of(*store_);
  Progress waiting(options.hooks);
  const Lease turn = queue.turn().acquire(1, 1, [&] { waiting.report(); });
  // The work starts as late as it can, so that it does not compete with the staging. What was
  // staged earlier must come before it in the queue, or each would wait for the other.
  Stager stager(*store_, queue, staged_, options.hooks, [&] {
    queue.start_held_back();
    start();
    queue.end_postponements();
  });
  metadata_ = queue.metadata_budget().acquire(metadata_size, stager.host_limit() / 8, [&] {
    queue.start_held_back();
    queue.end_postponements();
    waiting.report();
  });
  try {
    AddressSet staged = stager.run(options);
    staged_.close();
    then(std::move(staged));
  } catch (...) {
    if (outcome_) outcome_->seen = true;
    staged_.abandon();
    throw;
  }
  const std::lock_guard lock(mutex_);
  is_staged_ = true;
  if (outcome_) outcome_->handed_out = true;
}

SaveResult AsyncSave::run() {
  const Lease metadata = std::move(metadata_);
  try {
    return work_(staged_);
  } catch (...) {
    staged_.abandon();
    throw;
  }
}

}  // namespace tensorcas
