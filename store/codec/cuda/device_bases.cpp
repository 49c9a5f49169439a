#include "store/codec/cuda/device_bases.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/codec.h"
#include "store/device/gpu.h"
#include "support/checksum.h"

namespace tensorcas {
namespace {

constexpr std::size_t kMostStates = 8;

std::uint64_t layout_of(const ChunkMap::Group& group, const GpuEncodeOptions& options) {
  std::vector<std::uint64_t> words{options.batch_size};
  for (const ChunkMap::Chunk& chunk : group.chunks) {
    words.push_back(chunk.bytes.size() << 8 | options.sources[chunk.buffer].dtype.size);
  }
  return checksum(std::as_bytes(std::span(words)),
                  checksum(std::as_bytes(std::span(options.store))));
}

std::byte* pop(std::vector<std::byte*>& slabs) {
  std::byte* last = slabs.back();
  slabs.pop_back();
  return last;
}

}  // namespace

Slabs::Slabs(Device device, std::size_t size, bool has_budget, const Hooks& hooks,
             MayBorrow may_borrow)
    : size_(size),
      may_borrow_(std::move(may_borrow)),
      side_(device, side_stream(device), hooks),
      room_(device, hooks.allocate != nullptr, /*takes_half=*/!has_budget) {}

std::byte* Slabs::borrow() {
  try {
    if (!is_exhausted_ && may_borrow_(size_) && room_.take(size_))
      return side_.allocate<std::byte>(size_);
  } catch (const NoScratchMemory&) {
    // An allocator may empty its cache before it gives up, so once is enough.
  }
  is_exhausted_ = true;
  return nullptr;
}

DeviceBases::DeviceBases(const ChunkMap::Group& group, std::span<const std::uint8_t> flags,
                         const GpuEncodeOptions& options, Slabs& slabs)
    : device_(group.device),
      slabs_(slabs),
      states_(std::exchange(locked_for<std::list<State>>(device_).second, {})) {
  choose_state(group, options);
  State& state = states_.front();
  gains_.resize(state.slabs.size());
  std::vector<Slab*> wanted;
  for (std::uint32_t i = 0; i < state.slabs.size(); ++i) {
    Slab& slab = state.slabs[i];
    std::uint32_t offset = 0;
    for (const ChunkMap::Chunk& chunk : slice(std::span(group.chunks), slab.chunks)) {
      places_.push_back({i, offset});
      offset += kernels::padded(chunk.bytes.size());
    }
    // Frozen tensors need no bases.
    const bool has_changed = std::ranges::count(slice(flags, slab.chunks), 1) > 0;
    if (has_changed) wanted.push_back(&slab);
    if (slab.memory != nullptr) (has_changed ? in_use_ : stale_).insert(slab.memory);
  }
  reclaim(wanted);
  std::ranges::stable_partition(wanted, [](const Slab* slab) { return !slab->gains_little; });
  for (Slab* slab : wanted) {
    if (slab->memory == nullptr) slab->memory = take_unused();
  }
}

DeviceBases::~DeviceBases() { locked_for<std::list<State>>(device_).second = std::move(states_); }

void forget_bases(Device device) {
  locked_for<std::list<DeviceBases::State>>(device).second.clear();
}

/// Brings this save's state to the front. The bases of another stay only if it has been saved since
/// this one last was.
void DeviceBases::choose_state(const ChunkMap::Group& group, const GpuEncodeOptions& options) {
  const std::uint64_t layout = layout_of(group, options);
  auto own = std::ranges::find(states_, layout, &State::layout);
  if (own == states_.end()) {
    if (states_.size() == kMostStates) states_.pop_back();
    own =
        states_.insert(states_.begin(), {layout, {}, std::vector<KeptChunk>(group.chunks.size())});
    const auto size_of = [&](std::size_t i) {
      return kernels::padded(group.chunks[i].bytes.size());
    };
    for (const IndexRange run :
         batches_of(group.chunks.size(), options.batch_size, SIZE_MAX, size_of)) {
      own->slabs.push_back({run});
    }
  }
  std::set<std::byte*>* kind = &in_use_;
  for (const State& state : states_) {
    if (&state == &*own) {
      kind = &stale_;
      continue;
    }
    for (const Slab& slab : state.slabs) kind->insert(slab.memory);
  }
  states_.splice(states_.begin(), states_, own);
}

/// Borrows until it has the slabs back that these had, or they must be gone.
void DeviceBases::reclaim(const std::vector<Slab*>& wanted) {
  for (Slab* slab : wanted) {
    if (slab->memory == nullptr) continue;
    while (!borrowed_.contains(slab->memory) && slabs_.may_be_cached()) borrow_one();
    if (borrowed_.contains(slab->memory)) continue;
    in_use_.erase(slab->memory);
    empty(states_.front(), *slab);
  }
}

bool DeviceBases::borrow_one() {
  std::byte* memory = slabs_.borrow();
  if (memory == nullptr) return false;
  borrowed_.insert(memory);
  if (!in_use_.contains(memory))
    (stale_.contains(memory) ? borrowed_stale_ : unused_).push_back(memory);
  return true;
}

std::byte* DeviceBases::take_unused() {
  while (unused_.empty() && borrow_one()) {
  }
  if (!unused_.empty()) return pop(unused_);
  if (borrowed_stale_.empty()) return nullptr;
  std::byte* memory = pop(borrowed_stale_);
  for (State& state : states_) {
    const auto slab = std::ranges::find(state.slabs, memory, &Slab::memory);
    if (slab != state.slabs.end()) empty(state, *slab);
  }
  return memory;
}

void DeviceBases::empty(State& state, Slab& slab) {
  slab.memory = nullptr;
  for (KeptChunk& chunk : slice(std::span(state.chunks), slab.chunks)) chunk.address.reset();
}

std::byte* DeviceBases::place_of(std::size_t chunk) const {
  std::byte* slab = states_.front().slabs[places_[chunk].slab].memory;
  return slab != nullptr ? slab + places_[chunk].offset : nullptr;
}

void DeviceBases::count(std::size_t chunk, std::uint32_t size, std::uint32_t encoded_size) {
  const std::uint32_t slab = places_[chunk].slab;
  gains_[slab] += std::int64_t{size} / 2 - encoded_size;
  states_.front().slabs[slab].gains_little = gains_[slab] < 0;
}

std::byte* DeviceBases::take_slab(std::size_t done) {
  if (std::byte* memory = take_unused()) return memory;
  for (Slab& slab : states_.front().slabs) {
    std::byte* memory = slab.memory;
    if (slab.chunks.end > done) break;
    if (!slab.gains_little || !borrowed_.contains(memory)) continue;
    empty(states_.front(), slab);
    return memory;
  }
  return nullptr;
}

}  // namespace tensorcas
