#include "store/read/edits.h"

#include <atomic>
#include <cstring>

#include "kernels/cpu/stream_copy.h"
#include "store/device/copy_path.h"
#include "support/checksum.h"
#include "tensorcas/hash.h"

namespace tensorcas {
namespace {

constexpr std::size_t kEditsPerTask = 16;

}  // namespace

Patch::Edits::Edits(const StoreContext& store, const Hooks& hooks)
    : threads_(computing_threads(store)),
      gpu_options_{store.gpu_batch_size(), store.options.device_budget},
      hooks_(hooks) {
  hooks_.progress = nullptr;  // It could throw, and leave the patch half applied.
}

void Patch::Edits::overwrite(const MutableBuffer& into, std::shared_ptr<const HostChunk> chunk,
                             std::size_t skip) {
  Overwrites& list = overwrites_[{into.device, into.device.is_cpu() ? Stream{} : into.stream}];
  const std::byte* first = chunk->memory.data() + skip;
  list.sources.emplace_back(std::move(chunk), first);
  list.destinations.emplace_back(static_cast<std::byte*>(into.data), into.size);
}

bool Patch::Edits::fits() const {
  std::vector<ConstBuffer> on_gpus;
  std::vector<Address> addresses;
  for (const HeldChunk& chunk : relied_on_) {
    if (chunk.place.device.is_cpu()) continue;
    on_gpus.push_back(chunk.place);
    addresses.push_back(chunk.address);
  }
  std::atomic<bool> has_changed = hash_chunks(on_gpus, threads_, hooks_) != addresses;
  parallel_ranges(relied_on_.size(), kEditsPerTask, threads_, [&](IndexRange range, int) {
    for (const auto& [place, address, sum] : slice(std::span(relied_on_), range)) {
      const ByteSpan bytes(static_cast<const std::byte*>(place.data), place.size);
      if (place.device.is_cpu() && checksum(bytes, checksum_seed(address)) != sum)
        has_changed = true;
    }
  });
  return !has_changed;
}

void Patch::Edits::apply() {
  // These have been checked. One that fails now is in a chunk that the caller has changed since.
  RouteDecoders decoders(threads_);
  patch_on_gpus(gpu_chunks_, gpu_routes_, Patching::kWrite, gpu_options_, decoders, hooks_);
  for (const auto& [place, overwrites] : overwrites_) {
    if (!place.first.is_cpu()) {
      upload(overwrites, place.first, place.second);
      continue;
    }
    const Overwrites& list = overwrites;
    parallel_ranges(list.sources.size(), kEditsPerTask, threads_, [&](IndexRange range, int) {
      for (std::size_t i = range.begin; i < range.end; ++i) {
        const ByteSpan bytes(list.sources[i].get(), list.destinations[i].size());
        kernels::copy_one_of(list.sources.size(), bytes, list.destinations[i].data());
      }
    });
  }
  parallel_ranges(changes_.size(), kEditsPerTask, threads_, [&](IndexRange range, int) {
    for (const auto& [chunk, changes] : slice(std::span(changes_), range))
      kernels::apply_word_edits(changes, chunk);
  });
  relied_on_.clear();
  changes_.clear();
  overwrites_.clear();
  gpu_chunks_.clear();
  gpu_routes_.clear();
}

void Patch::Edits::upload(const Overwrites& overwrites, Device device, Stream stream) const {
  const auto gpu = start_upload(device, stream, gpu_options_.batch_size, hooks_);
  const std::span destinations(overwrites.destinations);
  const auto size_of = [&](std::size_t i) { return destinations[i].size(); };
  for (const IndexRange batch :
       batches_of(destinations.size(), gpu_options_.batch_size, kMaxBatchItems, size_of)) {
    gpu->send(slice(destinations, batch), [&](std::span<std::byte* const> targets) {
      for (std::size_t i = batch.begin; i < batch.end; ++i)
        std::memcpy(targets[i - batch.begin], overwrites.sources[i].get(), size_of(i));
    });
  }
  gpu->finish();
}

Patch::Patch(std::unique_ptr<Edits> edits) : edits_(std::move(edits)) {}
Patch::Patch(Patch&&) noexcept = default;
Patch& Patch::operator=(Patch&&) noexcept = default;
Patch::~Patch() = default;

bool Patch::fits() const { return edits_->fits(); }

void Patch::apply() { edits_->apply(); }

}  // namespace tensorcas
