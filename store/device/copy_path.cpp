#include "store/device/copy_path.h"

#include <cstring>
#include <utility>

#include "support/aligned_buffer.h"

namespace tensorcas {
namespace {

/// Copies the bytes from the first element in a chunk to the last, and zeroes the gaps.
void copy_masked(const ChunkMap::Group& group, const ChunkMap::Chunk& chunk, std::byte* to,
                 const Hooks& hooks) {
  const ByteRange window{std::uint64_t{chunk.position} * kChunkSize, chunk.bytes.size()};
  const std::vector<ByteRange> gaps = group.masks->at(chunk.buffer).gaps(window);
  std::uint64_t begin = 0;
  std::uint64_t end = window.size;
  if (!gaps.empty() && gaps.front().offset == window.offset) begin = gaps.front().size;
  if (!gaps.empty() && gaps.back().end() == window.end()) end -= gaps.back().size;
  if (begin < end) {
    copy_bytes({to + begin, &chunk.bytes[begin], end - begin, group.device, group.stream}, hooks);
  }
  for (const ByteRange gap : gaps) std::memset(to + (gap.offset - window.offset), 0, gap.size);
}

class CopyingUpload final : public GpuUpload {
 public:
  CopyingUpload(Device device, Stream stream, std::size_t batch_size, const Hooks& hooks)
      : device_(device), stream_(stream), hooks_(hooks), batch_(batch_size) {}

  void send(std::span<const MutableByteSpan> destinations, const Fill& fill) override {
    std::vector<std::byte*> targets;
    std::byte* next = batch_.data();
    for (const MutableByteSpan destination : destinations) {
      targets.push_back(std::exchange(next, next + destination.size()));
    }
    fill(targets);
    // Neighbours may lie in two allocations, which one copy must not span.
    for (std::size_t i = 0; i < destinations.size(); ++i) {
      copy_bytes({destinations[i].data(), targets[i], destinations[i].size(), device_, stream_,
                  /*to_device=*/true},
                 hooks_);
    }
  }

  void finish() override {}

 private:
  Device device_;
  Stream stream_;
  const Hooks& hooks_;
  AlignedBuffer batch_;
};

}  // namespace

void copy_bytes(const DeviceCopy& copy, const Hooks& hooks) {
  if (copy.device.is_cpu()) {
    std::memcpy(copy.to, copy.from, copy.size);
  } else if (hooks.copy) {
    hooks.copy(copy);
  } else {
    copy_with_cuda(copy);
  }
}

std::size_t copy_chunks(const ChunkMap::Group& group, std::span<const ChunkMap::Chunk> chunks,
                        std::byte* memory, StagedChunk* staged, const Hooks& hooks) {
  std::size_t used = 0;
  for (std::size_t first = 0, copied = 0, i = 0; i < chunks.size(); ++i) {
    staged[i] = {&chunks[i], {memory + used, chunks[i].bytes.size()}};
    if (group.masks != nullptr) copy_masked(group, chunks[i], memory + used, hooks);
    used += chunks[i].bytes.size();
    if (group.masks != nullptr) continue;
    if (i + 1 < chunks.size() && chunks[i + 1].buffer == chunks[i].buffer) continue;
    copy_bytes({memory + copied, chunks[first].bytes.data(), used - copied, group.device,
                group.stream, /*to_device=*/false},
               hooks);
    first = i + 1;
    copied = used;
  }
  return used;
}

void download_by_copying(const ChunkMap::Group& group, std::size_t batch_size, const Hooks& hooks,
                         const ConsumeChunks& consume) {
  const std::span chunks(group.chunks);
  const AlignedBuffer memory(batch_size);
  for (const IndexRange batch : batches_of(chunks.size(), batch_size, kMaxBatchItems,
                                           [&](std::size_t i) { return chunks[i].bytes.size(); })) {
    std::vector<StagedChunk> staged(batch.end - batch.begin);
    copy_chunks(group, slice(chunks, batch), memory.data(), staged.data(), hooks);
    consume(staged);
  }
}

std::unique_ptr<GpuUpload> start_upload(Device device, Stream stream, std::size_t batch_size,
                                        const Hooks& hooks) {
  if (auto upload = upload_to_gpu(device, stream, batch_size, hooks)) return upload;
  return std::make_unique<CopyingUpload>(device, stream, batch_size, hooks);
}

}  // namespace tensorcas
