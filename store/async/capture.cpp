#include "store/async/capture.h"

namespace tensorcas {

void Capture::push(std::unique_ptr<StagedBatch> batch) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::kOpen) batches_.push_back(std::move(batch));
  changed_.notify_one();
}

void Capture::keep_only(std::vector<bool> buffers) {
  kept_ = std::move(buffers);
  for (const ChunkMap::Place* place : hashed_on_gpus) {
    for (const ChunkMap::Chunk& chunk : place->chunks) {
      if (keeps(chunk.buffer)) kept_on_gpus_.insert(*chunk.address);
    }
  }
}

bool Capture::needs(const ChunkMap::Chunk& chunk) const {
  return keeps(chunk.buffer) || kept_on_gpus_.contains(*chunk.address);
}

std::unique_ptr<StagedBatch> Capture::pop() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !batches_.empty() || state_ != State::kOpen; });
  if (state_ == State::kAbandoned) throw Error("it was cancelled");
  if (batches_.empty()) return nullptr;
  auto batch = std::move(batches_.front());
  batches_.pop_front();
  return batch;
}

void Capture::end(State state) {
  std::deque<std::unique_ptr<StagedBatch>> dropped;
  const std::lock_guard lock(mutex_);
  if (state_ != State::kAbandoned) state_ = state;
  if (state_ == State::kAbandoned) dropped.swap(batches_);
  changed_.notify_one();
}

}  // namespace tensorcas
