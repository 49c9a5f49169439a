#include "store/backend/block_cache.h"

#include <algorithm>

namespace tensorcas {
namespace {

constexpr std::uint64_t kCachedBlockSize = std::uint64_t{4} << 20;
constexpr std::size_t kMostCachedBlocks = 32;
/// So many reads within a block are made as they are, unless they continue from the block before.
constexpr int kExactReads = 2;

}  // namespace

std::shared_ptr<BlockCache::File> BlockCache::find(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto known = open_.find(name);
  return known != open_.end() ? known->second.lock() : nullptr;
}

std::shared_ptr<BlockCache::File> BlockCache::open(const std::string& name, std::uint64_t size) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<File> file = open_[name].lock();
  if (!file) open_[name] = file = std::make_shared<File>(*this, name, size);
  return file;
}

BlockCache::File::~File() {
  const std::lock_guard lock(cache_.mutex_);
  std::erase_if(cache_.blocks_, [&](const Block& block) { return block.file == this; });
  if (cache_.open_[name_].expired()) cache_.open_.erase(name_);
}

std::size_t BlockCache::File::read(std::uint64_t offset, MutableByteSpan into,
                                   const Read& from_server) {
  std::size_t done = 0;
  while (done < into.size()) {
    const std::uint64_t at = offset + done;
    const std::size_t size = std::min(into.size() - done, kCachedBlockSize - at % kCachedBlockSize);
    const std::size_t count = read_in_block(at, into.subspan(done, size), from_server);
    done += count;
    if (count < size) break;
  }
  return done;
}

std::size_t BlockCache::File::read_in_block(std::uint64_t offset, MutableByteSpan into,
                                            const Read& from_server) {
  const std::uint64_t number = offset / kCachedBlockSize;
  const std::uint64_t begin = number * kCachedBlockSize;
  const auto is_wanted = [&](const Block& each) {
    return each.file == this && each.number == number;
  };

  std::unique_lock lock(cache_.mutex_);
  std::deque<Block>& blocks = cache_.blocks_;
  auto block = std::ranges::find_if(blocks, is_wanted);
  if (block == blocks.end()) {
    int& misses = misses_[number];
    if (number > 0 && misses == 0 && misses_[number - 1] > kExactReads) misses = kExactReads;
    if (++misses <= kExactReads) {
      lock.unlock();
      return from_server(offset, into);
    }
    if (blocks.size() == kMostCachedBlocks) blocks.pop_front();
    // Whichever thread asks for it first runs this, while the one that made it is still waiting.
    auto download = std::async(std::launch::deferred, [&] {
      Bytes bytes(std::min(kCachedBlockSize, size_ - begin));
      bytes.resize(from_server(begin, bytes));
      return bytes;
    });
    block = blocks.insert(blocks.end(), {this, number, download.share()});
  }
  const std::shared_future<Bytes> future = block->bytes;
  lock.unlock();

  try {
    const ByteSpan bytes = future.get();
    const ByteSpan rest = bytes.subspan(std::min(bytes.size(), offset - begin));
    return std::copy_n(rest.begin(), std::min(rest.size(), into.size()), into.begin()) -
           into.begin();
  } catch (...) {
    lock.lock();
    std::erase_if(blocks, is_wanted);  // So that the next read tries again.
    throw;
  }
}

}  // namespace tensorcas
