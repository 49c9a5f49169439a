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
  wait(options.hooks);
  check_parent(*repository_, options);
  return despite_conflicts([&] { return writer.write(options.hooks); });
}

PendingSave Store::save_async(const std::string& name, std::span<const TensorToSave> tensors,
                              const SaveOptions& options) const {
  if (Background::is_staging()) return finished(save(name, tensors, options));
  const auto writer = std::make_shared<SnapshotWriter>(ready(), name, tensors, options);
  check_parent(*repository_, options);
  const auto write = [writer](Capture& capture) { return writer->write({}, &capture); };
  return std::make_shared<Background>(repository_, name, writer->storages(), write)
      ->stage_and_start(options, writer->memory_size());
}

void Store::wait(const Hooks& hooks) const {
  repository_->queue().wait(hooks);
  ready();
}

}  // namespace tensorcas
