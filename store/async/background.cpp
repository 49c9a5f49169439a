#include "store/async/background.h"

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

bool Background::is_staging() { return StagingThread::active; }

Background::Background(std::shared_ptr<const Repository> repository, std::string name,
                       std::span<const StorageSource> sources, Work work)
    : repository_(std::move(repository)),
      name_(std::move(name)),
      work_(std::move(work)),
      capture_(sources) {}

PendingSave Background::stage_and_start(const SaveOptions& options, std::uint64_t metadata_size) {
  fill(options, metadata_size, [&](AddressSet staged) {
    auto chunks = std::make_shared<const AddressSet>(std::move(staged));
    start();
    repository_->queue().promise(*outcome_, std::move(chunks));
  });
  return start();
}

void Background::stage(const SaveOptions& options, std::uint64_t metadata_size) {
  is_watched_ = true;
  fill(options, metadata_size,
       [&](const AddressSet& /*staged*/) { repository_->queue().hold_back(weak_from_this()); });
}

void Background::keep_only(std::vector<bool> buffers) {
  const std::lock_guard lock(mutex_);
  if (!outcome_) capture_.keep_only(std::move(buffers));
}

PendingSave Background::start() {
  const std::lock_guard lock(mutex_);
  if (!outcome_) {
    outcome_ =
        repository_->queue().push(name_, [self = shared_from_this()] { return self->run(); });
    if (is_watched_) outcome_->seen = true;
  }
  if (is_staged_) outcome_->handed_out = true;
  return PendingSave(outcome_);
}

void Background::fill(const SaveOptions& options, std::uint64_t metadata_size,
                      const std::function<void(AddressSet)>& then) {
  const StagingThread staging;
  SaveQueue& queue = repository_->queue();
  Progress waiting(options.hooks);
  const Lease turn = queue.turn().acquire(1, 1, [&] { waiting.report(); });
  // The work starts as late as it can, so that it does not compete with the staging. What was
  // staged earlier must come before it in the queue, or each would wait for the other.
  Stager stager(*repository_, queue, capture_, options.hooks, [&] {
    queue.start_held_back();
    start();
  });
  metadata_ = queue.metadata_budget().acquire(metadata_size, stager.host_limit() / 8, [&] {
    queue.start_held_back();
    waiting.report();
  });
  try {
    AddressSet staged = stager.run(options.verify);
    capture_.close();
    then(std::move(staged));
  } catch (...) {
    if (outcome_) outcome_->seen = true;
    capture_.abandon();
    throw;
  }
  const std::lock_guard lock(mutex_);
  is_staged_ = true;
  if (outcome_) outcome_->handed_out = true;
}

SaveResult Background::run() {
  const Lease metadata = std::move(metadata_);
  try {
    return work_(capture_);
  } catch (...) {
    capture_.abandon();
    throw;
  }
}

}  // namespace tensorcas
