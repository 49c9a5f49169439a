#include "store/async/background.h"
#include "store/save/parent.h"
#include "store/save/snapshot_writer.h"

namespace tensorcas {
namespace {

PendingSave finished(const SaveResult& result) {
  const auto outcome = std::make_shared<SaveOutcome>();
  outcome->result = result;
  outcome->done = true;
  return PendingSave(outcome);
}

}  // namespace

SaveResult Store::save(const std::string& name, std::span<const TensorToSave> tensors,
                       const SaveOptions& options) const {
  SnapshotWriter writer(repository_, name, tensors, options);
  repository_->queue().wait(options.hooks);
  check_parent(*repository_, options);
  const SaveResult result = despite_conflicts([&] { return writer.write(options.hooks); });
  repository_->queue().throw_unseen_failure(name);
  return result;
}

PendingSave Store::save_async(const std::string& name, std::span<const TensorToSave> tensors,
                              const SaveOptions& options) const {
  // A call that is going to throw finishes its own save first.
  if (Background::is_staging() || repository_->queue().has_unseen_failure()) {
    return finished(save(name, tensors, options));
  }
  const auto writer = std::make_shared<SnapshotWriter>(repository_, name, tensors, options);
  check_parent(*repository_, options);
  const auto write = [writer](Capture& capture) { return writer->write({}, &capture); };
  return std::make_shared<Background>(repository_, name, writer->storages(), write)
      ->stage_and_start(options, writer->memory_size());
}

void Store::wait(const Hooks& hooks) const {
  repository_->queue().wait(hooks);
  repository_->queue().throw_unseen_failure();
}

}  // namespace tensorcas
