#include "store/write/pack_writer.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <shared_mutex>
#include <thread>

#include "store/format/parity.h"
#include "support/checksum.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

/// A save checks the table of each pack that it counts on, so no table may be large.
constexpr std::uint64_t kTableSize = std::uint64_t{4} << 20;
constexpr std::size_t kMaxUploads = 4;
static_assert(BlockPool::kBlockSize == kGroupSize);

}  // namespace

/// The stretch of a pack that goes to the disk in one write, and has parity of its own.
struct PackWriter::Group {
  explicit Group(BlockPool::Block memory) : block(std::move(memory)) {}
  ByteSpan bytes() const { return {block.get(), size}; }

  BlockPool::Block block;
  std::size_t size = 0;
  std::size_t shards_taken = 0;  ///< By threads that add them to the parity.
  std::shared_mutex adding;      ///< Those threads share it.
  GroupParity parity;
};

/// One file being written by its own thread, which finishes the parity. Destroying it before wait()
/// abandons the file.
class PackWriter::Upload {
 public:
  Upload(Backend& backend, const PackId& id, bool has_twin)
      : thread_([this, &backend, id, has_twin] { run(backend, id, has_twin); }) {}

  ~Upload() {
    set_state(State::kAbandoned);
    if (thread_.joinable()) thread_.join();
  }

  void push(std::shared_ptr<Group> group) {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    queue_.push_back(std::move(group));
    changed_.notify_one();
  }

  void close() { set_state(State::kClosed); }

  void wait() {
    thread_.join();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  enum class State { kOpen, kClosed, kAbandoned };

  void set_state(State state) {
    const std::lock_guard lock(mutex_);
    state_ = state;
    changed_.notify_one();
  }

  void run(Backend& backend, const PackId& id, bool has_twin) {
    try {
      const auto file = backend.create(pack_file(id));
      ParityEncoder parity;
      while (true) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return !queue_.empty() || state_ != State::kOpen; });
        if (state_ == State::kAbandoned) return;
        if (queue_.empty()) break;
        const std::shared_ptr<Group> group = std::move(queue_.front());
        queue_.pop_front();
        lock.unlock();
        if (has_twin) backend.put_unsynced(twin_file(id), group->bytes());
        file->append(group->bytes());
        const std::lock_guard after_others(group->adding);
        if (!has_twin) parity.add(group->bytes(), group->parity);
      }
      if (!has_twin) file->append(parity.finish());
      file->publish();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
      queue_.clear();  // Someone may be waiting for these blocks.
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Group>> queue_;
  State state_ = State::kOpen;
  std::exception_ptr failure_;
  std::thread thread_;
};

PackWriter::PackWriter(Backend& backend, Marker& marker, std::size_t buffer_bytes,
                       bool keeps_tables)
    : backend_(backend), marker_(marker), keeps_tables_(keeps_tables), pool_(buffer_bytes) {}

PackWriter::~PackWriter() {
  uploads_.clear();
  if (packs_.empty()) return;
  if (state_ == State::kOffered) marker_.abandon();
  if (state_ != State::kPrivate) return;
  if (!remove_packs()) marker_.abandon();
}

bool PackWriter::remove_packs() noexcept {
  // Where listings lag, a repair may have missed the marker and added the packs to the log.
  if (backend_.lag().count() > 0) return false;
  try {
    for (const PackRef& pack : packs_) {
      if (!marker_.still_counts()) return false;
      backend_.remove(twin_file(pack.id));
      backend_.remove(pack_file(pack.id));
    }
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

Copy PackWriter::add(PackEntry entry, ByteSpan encoded) {
  constexpr std::size_t kFewestShards = 3 * kStripes;
  std::unique_lock lock(mutex_);
  const Copy copy = place(entry, encoded);
  const std::shared_ptr<Group> group = group_;
  if (!group || (packs_.empty() && open_.size <= kLargestInlinePack)) return copy;
  const std::size_t first = group->shards_taken;
  const std::size_t count = group->size / kShardSize - first;
  if (count < kFewestShards) return copy;
  const ByteSpan shards = group->bytes().subspan(first * kShardSize, count * kShardSize);
  group->shards_taken += count;
  const std::shared_lock adding(group->adding);
  lock.unlock();
  group->parity.add(shards, first);
  return copy;
}

Copy PackWriter::place(PackEntry entry, ByteSpan encoded) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    if (entries_.empty()) open_ = {new_pack_id(marker_.tag()), 0};
    entry.slot.offset = static_cast<std::uint32_t>(open_.size);
    entry.slot.stored_size = static_cast<std::uint32_t>(encoded.size());
    entries_.push_back(entry);
    ++object_count_;
    append(encoded);
    table_size_ += size_in_pack(entry.slot) - encoded.size();
    // It ends before the next object could start another group, which would need parity of its own.
    constexpr std::uint64_t kRoomForAnother = kChunkSize + kShardSize;
    if (open_.size + table_size_ + kRoomForAnother >= kPackSize || table_size_ >= kTableSize)
      close_pack();
    return {open_.id, entry.slot};
  } catch (...) {
    failure_ = std::current_exception();  // The open pack is torn: no other thread may add to it.
    throw;
  }
}

std::vector<PackRef> PackWriter::finish(bool may_inline) {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (may_inline && packs_.empty() && !entries_.empty() &&
      open_.size + table_size_ <= kLargestInlinePack) {
    auto& [pack, table] =
        tables_.emplace_back(PackRef{open_.id.in_record(1)}, encode_pack_table(open_.id, entries_));
    const MutableByteSpan room =
        group_ ? MutableByteSpan(group_->block.get(), kGroupSize) : MutableByteSpan();
    pack.size =
        inline_.emplace(InlinePack{open_.id, room.first(open_.size), table, room}).file_size(0);
    entries_.clear();
  }
  if (!entries_.empty()) close_pack();
  wait_for_uploads(0);
  return packs_;
}

void PackWriter::for_each_copy(
    const std::function<void(const Address&, const Copy&)>& visit) const {
  for (const auto& [pack, table] : tables_) {
    for (const auto& [address, slot] : parse_pack_table(pack, table))
      visit(address, {pack.id, slot});
  }
  for (const auto& [address, slot] : entries_) visit(address, {open_.id, slot});
}

void PackWriter::append(ByteSpan bytes) {
  open_.size += bytes.size();
  while (!bytes.empty()) {
    if (!group_) group_ = std::make_shared<Group>(pool_.acquire());
    const std::size_t size = std::min(bytes.size(), kGroupSize - group_->size);
    std::memcpy(group_->block.get() + group_->size, bytes.data(), size);
    bytes = bytes.subspan(size);
    group_->size += size;
    if (group_->size == kGroupSize) upload_group();
  }
}

void PackWriter::upload_group(bool has_twin) {
  if (packs_.empty() || packs_.back().id != open_.id) {
    wait_for_uploads(kMaxUploads - 1);
    marker_.need();
    packs_.push_back(open_);
    uploads_.push_back(std::make_unique<Upload>(backend_, open_.id, has_twin));
  }
  uploads_.back()->push(std::move(group_));
}

void PackWriter::close_pack() {
  Bytes table = encode_pack_table(open_.id, entries_);
  const PackRef pack{open_.id, pack_size_for(open_.size + table.size())};
  append(Bytes(body_size(pack) - open_.size - table.size()));
  append(table);
  if (has_twin(pack)) append(WireWriter().put(checksum(group_->bytes())).bytes());
  if (group_) upload_group(has_twin(pack));
  uploads_.back()->close();
  packs_.back() = pack;
  if (keeps_tables_) tables_.emplace_back(packs_.back(), std::move(table));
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
