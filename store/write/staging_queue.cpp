#include "store/write/staging_queue.h"

namespace tensorcas {

void StagingQueue::push(std::unique_ptr<StagedBatch> batch) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::kOpen) batches_.push_back(std::move(batch));
  changed_.notify_one();
}

void StagingQueue::keep_only(std::vector<bool> buffers) {
  kept_ = std::move(buffers);
  for (const ChunkMap::Group* group : hashed_on_gpus) {
    for (const ChunkMap::Chunk& chunk : group->chunks) {
      if (keeps(chunk.buffer)) kept_on_gpus_.insert(*chunk.address);
    }
  }
}

bool StagingQueue::needs(const ChunkMap::Chunk& chunk) const {
  return keeps(chunk.buffer) || kept_on_gpus_.contains(*chunk.address);
}

std::unique_ptr<StagedBatch> StagingQueue::pop() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !batches_.empty() || state_ != State::kOpen; });
  if (state_ == State::kAbandoned) throw Error("it was cancelled");
  if (batches_.empty()) return nullptr;
  auto batch = std::move(batches_.front());
  batches_.pop_front();
  return batch;
}

void StagingQueue::end(State state) {
  std::deque<std::unique_ptr<StagedBatch>> dropped;
  const std::lock_guard lock(mutex_);
  if (state_ != State::kAbandoned) state_ = state;
  if (state_ == State::kAbandoned) dropped.swap(batches_);
  changed_.notify_one();
}

}  // namespace tensorcas
