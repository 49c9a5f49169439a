#include "store/async/stager.h"
#include "store/catalog.h"
#include "store/snapshot_writer.h"

namespace tensorcas {
namespace {

/// A misspelt parent would otherwise cost the deltas without a word.
void check_parent(const Repository& repository, SaveQueue& queue, const SaveOptions& options) {
  if (!options.parent || options.parent->empty() || queue.last(&*options.parent)) return;
  Catalog(repository).resolve({kSnapshots, *options.parent});
}

/// What an asynchronous save holds until it is done.
struct Background {
  explicit Background(SnapshotWriter checked)
      : writer(std::move(checked)), capture(writer.storages()) {}

  SaveResult run() {
    try {
      return writer.write({}, &capture);
    } catch (...) {
      capture.abandon();
      throw;
    }
  }

  Lease metadata;
  SnapshotWriter writer;
  Capture capture;
};

/// Marks a thread that is inside save_async. Its hooks may run a signal handler that saves too.
class Staging {
 public:
  Staging() { active = true; }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() { active = false; }

  static inline thread_local bool active = false;
};

PendingSave finished(const SaveResult& result) {
  const auto outcome = std::make_shared<SaveOutcome>();
  outcome->result = result;
  outcome->done = true;
  return PendingSave(outcome);
}

}  // namespace

SaveResult Store::save(const std::string& name, std::span<const TensorToSave> tensors,
                       const SaveOptions& options) const {
  constexpr int kAttempts = 3;
  SnapshotWriter writer(repository_, name, tensors, options);
  wait(options.hooks);
  check_parent(*repository_, repository_->queue(), options);
  for (int attempt = 1;; ++attempt) {
    try {
      return writer.write(options.hooks);
    } catch (const ConflictError&) {
      if (attempt == kAttempts) throw;
    }
  }
}

PendingSave Store::save_async(const std::string& name, std::span<const TensorToSave> tensors,
                              const SaveOptions& options) const {
  // It would otherwise wait for budgets that the interrupted call holds.
  if (Staging::active) return finished(this->save(name, tensors, options));
  const Staging staging;

  const auto save = std::make_shared<Background>(SnapshotWriter(ready(), name, tensors, options));
  SaveQueue& queue = repository_->queue();
  check_parent(*repository_, queue, options);
  Progress waiting(options.hooks);
  const Lease turn = queue.turn().acquire(1, 1, [&] { waiting.report(); });

  // The background starts as late as it can, so that it does not compete with the staging.
  std::shared_ptr<SaveOutcome> outcome;
  const auto start = [&] {
    if (!outcome) outcome = queue.push(name, [save] { return save->run(); });
  };
  Stager stager(*repository_, queue, save->capture, options.hooks, start);
  save->metadata = queue.metadata_budget().acquire(
      save->writer.memory_size(), stager.host_limit() / 8, [&] { waiting.report(); });
  try {
    auto staged = std::make_shared<const AddressSet>(stager.run(options.verify));
    save->capture.close();
    start();
    queue.promise(*outcome, std::move(staged));
  } catch (...) {
    if (outcome) outcome->seen = true;
    save->capture.abandon();
    throw;
  }
  outcome->handed_out = true;
  return PendingSave(outcome);
}

void Store::wait(const Hooks& hooks) const {
  repository_->queue().wait(hooks);
  ready();
}

}  // namespace tensorcas
