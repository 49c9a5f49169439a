#include "store/write/pack_writer.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <thread>

#include "tensorcas/error.h"

namespace tensorcas {
namespace {

/// A save checks the table of each pack that it counts on, so no table may be large.
constexpr std::uint64_t kTableSize = std::uint64_t{4} << 20;
constexpr std::size_t kMaxUploads = 4;

}  // namespace

/// One file being written by its own thread. Destroying it before wait() abandons the file.
class PackWriter::Upload {
 public:
  Upload(Backend& backend, const std::string& name)
      : thread_([this, &backend, name] { run(backend, name); }) {}

  ~Upload() {
    set_state(State::kAbandoned);
    if (thread_.joinable()) thread_.join();
  }

  void push(BlockPool::Block block, std::size_t size) {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    queue_.push_back({std::move(block), size});
    changed_.notify_one();
  }

  void close() { set_state(State::kClosed); }

  void wait() {
    thread_.join();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  enum class State { kOpen, kClosed, kAbandoned };
  struct Filled {
    BlockPool::Block block;
    std::size_t size;
  };

  void set_state(State state) {
    const std::lock_guard lock(mutex_);
    state_ = state;
    changed_.notify_one();
  }

  void run(Backend& backend, const std::string& name) {
    try {
      const auto file = backend.create(name);
      while (true) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return !queue_.empty() || state_ != State::kOpen; });
        if (state_ == State::kAbandoned) return;
        if (queue_.empty()) break;
        const Filled filled = std::move(queue_.front());
        queue_.pop_front();
        lock.unlock();
        file->append({filled.block.get(), filled.size});
      }
      file->publish();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
      queue_.clear();  // Someone may be waiting for these blocks.
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Filled> queue_;
  State state_ = State::kOpen;
  std::exception_ptr failure_;
  std::thread thread_;
};

PackWriter::PackWriter(Backend& backend, Marker& marker, std::size_t buffer_bytes)
    : backend_(backend), marker_(marker), pool_(buffer_bytes) {}

PackWriter::~PackWriter() {
  uploads_.clear();
  if (state_ == State::kOffered) marker_.abandon();
  if (state_ != State::kPrivate) return;
  if (!remove_packs()) marker_.abandon();
}

bool PackWriter::remove_packs() noexcept {
  // Where listings lag, a repair may have missed the marker and added the packs to the log.
  if (backend_.lag().count() > 0) return packs_.empty();
  try {
    for (const PackRef& pack : packs_) {
      if (!marker_.still_counts()) return false;
      backend_.remove(pack_file(pack.id));
    }
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void PackWriter::add(PackEntry entry, ByteSpan encoded) {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  try {
    if (entries_.empty()) open_pack();
    entry.slot.offset = static_cast<std::uint32_t>(packs_.back().size);
    entry.slot.stored_size = static_cast<std::uint32_t>(encoded.size());
    entries_.push_back(entry);
    append(encoded);
    table_size_ += size_in_pack(entry.slot) - encoded.size();
    if (packs_.back().size + table_size_ >= kPackSize || table_size_ >= kTableSize) close_pack();
  } catch (...) {
    failure_ = std::current_exception();  // The open pack is torn: no other thread may add to it.
    throw;
  }
}

std::vector<PackRef> PackWriter::finish() {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (!entries_.empty()) close_pack();
  wait_for_uploads(0);
  return packs_;
}

void PackWriter::open_pack() {
  wait_for_uploads(kMaxUploads - 1);
  packs_.push_back({new_pack_id(marker_.tag()), 0});
  uploads_.push_back(std::make_unique<Upload>(backend_, pack_file(packs_.back().id)));
}

void PackWriter::append(ByteSpan bytes) {
  packs_.back().size += bytes.size();
  while (!bytes.empty()) {
    if (!block_) block_ = pool_.acquire();
    const std::size_t size = std::min(bytes.size(), BlockPool::kBlockSize - block_used_);
    std::memcpy(block_.get() + block_used_, bytes.data(), size);
    bytes = bytes.subspan(size);
    block_used_ += size;
    if (block_used_ == BlockPool::kBlockSize) {
      uploads_.back()->push(std::move(block_), std::exchange(block_used_, 0));
    }
  }
}

void PackWriter::close_pack() {
  append(encode_pack_table(packs_.back().id, entries_));
  if (block_) uploads_.back()->push(std::move(block_), std::exchange(block_used_, 0));
  uploads_.back()->close();
  entries_.clear();
  table_size_ = 0;
}

void PackWriter::wait_for_uploads(std::size_t leaving) {
  while (uploads_.size() > leaving) {
    const std::unique_ptr<Upload> oldest = std::move(uploads_.front());
    uploads_.pop_front();
    oldest->wait();
  }
}

}  // namespace tensorcas
