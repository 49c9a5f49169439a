#include "store/backend/block_cache.h"

#include <algorithm>
#include <optional>

#include "store/backend/file_names.h"

namespace tensorcas {
namespace {

constexpr std::uint64_t kMostCachedBytes = 3 * kLargestPack;
constexpr std::uint64_t kLargeBlock = std::uint64_t{4} << 20;
/// So many reads within a stretch get a small block, unless they continue from the one before.
constexpr int kSmallBlocks = 2;
/// A pack has children before their parents, and a reader goes from the parents to the children.
constexpr std::uint64_t kLookBehind = std::uint64_t{256} << 10;
constexpr std::uint64_t kLookAhead = std::uint64_t{64} << 10;
/// The pack of a small save comes whole.
constexpr std::uint64_t kFirstBlock = std::uint64_t{1280} << 10;

}  // namespace

std::shared_ptr<BlockCache::File> BlockCache::open(const std::string& name, Read from_server) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<File> file = open_[name].lock();
  if (!file) open_[name] = file = std::make_shared<File>(*this, name, std::move(from_server));
  return file;
}

BlockCache::File::~File() {
  std::deque<Block> own;  // Destroying one waits for its download.
  const std::lock_guard lock(cache_.mutex_);
  const auto is_own = [&](const Block& block) { return block.file == this; };
  std::ranges::copy_if(cache_.blocks_, std::back_inserter(own), is_own);
  std::erase_if(cache_.blocks_, is_own);
  if (cache_.open_[name_].expired()) cache_.open_.erase(name_);
}

std::size_t BlockCache::File::read(std::uint64_t offset, MutableByteSpan into) {
  std::unique_lock lock(cache_.mutex_);
  const Block* found = block_with(offset, offset + into.size());
  const auto block = found != nullptr ? std::optional(*found) : std::nullopt;
  lock.unlock();
  return block ? read_from(*block, offset, into) : from_server_(offset, into);
}

std::size_t BlockCache::File::read_among_others(std::uint64_t offset, MutableByteSpan into) {
  const std::uint64_t end = offset + into.size();
  const auto find_or_add = [&](std::deque<Block>& evicted) {
    const std::lock_guard lock(cache_.mutex_);
    if (const Block* found = block_with(offset, end)) return *found;
    const std::uint64_t stretch = offset / kLargeBlock;
    int& misses = misses_[stretch];
    if (stretch > 0 && misses == 0 && misses_[stretch - 1] > kSmallBlocks) misses = kSmallBlocks;
    const bool is_large = ++misses > kSmallBlocks;
    const std::uint64_t begin = is_large               ? stretch * kLargeBlock
                                : offset < kFirstBlock ? 0
                                                       : offset - kLookBehind;
    // Large blocks overlap by an object's size, so that each object lies within one.
    const std::uint64_t reach = is_large ? begin + kLargeBlock + kLookBehind : kFirstBlock;
    return add_block(begin, std::max(reach, end + kLookAhead), std::launch::deferred, evicted);
  };
  std::deque<Block> evicted;
  return read_from(find_or_add(evicted), offset, into);
}

void BlockCache::File::prefetch(std::uint64_t offset, std::uint64_t size) {
  std::deque<Block> evicted;
  const std::lock_guard lock(cache_.mutex_);
  if (block_with(offset, offset + size) == nullptr)
    add_block(offset, offset + size, std::launch::async, evicted);
}

const BlockCache::File::Block* BlockCache::File::block_with(std::uint64_t begin,
                                                            std::uint64_t end) const {
  const auto found = std::ranges::find_if(cache_.blocks_, [&](const Block& block) {
    return block.file == this && block.begin <= begin && end <= block.end;
  });
  return found != cache_.blocks_.end() ? &*found : nullptr;
}

BlockCache::File::Block BlockCache::File::add_block(std::uint64_t begin, std::uint64_t end,
                                                    std::launch how, std::deque<Block>& evicted) {
  std::deque<Block>& blocks = cache_.blocks_;
  std::uint64_t total = end - begin;
  for (const Block& block : blocks) total += block.end - block.begin;
  for (; total > kMostCachedBytes && !blocks.empty(); blocks.pop_front()) {
    total -= blocks.front().end - blocks.front().begin;
    evicted.push_back(std::move(blocks.front()));
  }
  // If it is deferred, the first thread that asks for the bytes runs this.
  auto download = std::async(how, [begin, end, from_server = from_server_] {
    Bytes bytes(end - begin);
    bytes.resize(from_server(begin, bytes));
    return bytes;
  });
  return blocks.emplace_back(Block{this, begin, end, download.share()});
}

std::size_t BlockCache::File::read_from(const Block& block, std::uint64_t offset,
                                        MutableByteSpan into) {
  try {
    const ByteSpan bytes = block.bytes.get();
    const ByteSpan rest = bytes.subspan(std::min(bytes.size(), offset - block.begin));
    return std::copy_n(rest.begin(), std::min(rest.size(), into.size()), into.begin()) -
           into.begin();
  } catch (...) {
    const std::lock_guard lock(cache_.mutex_);  // The next read is to try again.
    std::erase_if(cache_.blocks_, [&](const Block& each) {
      return each.file == this && each.begin == block.begin && each.end == block.end;
    });
    throw;
  }
}

}  // namespace tensorcas
