// The GPU half of a load: one copy for a whole batch, then a scatter to the destinations.

#include "store/cuda/pinned.h"
#include "store/cuda/probe.h"

namespace tensorcas {
namespace {

class CudaUpload final : public GpuUpload {
 public:
  CudaUpload(Device device, Stream stream, std::size_t batch_size, const Hooks& hooks)
      : batch_size_(batch_size), queue_(device, stream, hooks) {
    const OnDevice scope(device);
    // One device buffer serves every batch, because the stream orders its uses.
    staging_ = queue_.allocate<std::byte>(PinnedBatch::capacity(batch_size));
    device_pieces_ = queue_.allocate<kernels::Piece>(kMaxBatchItems);
  }

  void send(std::span<const MutableByteSpan> destinations, const Fill& fill) override {
    const OnDevice scope(queue_.device());
    if (pinned_.size() < 2) pinned_.emplace_back(queue_.device(), batch_size_);
    PinnedBatch& pinned = pinned_[sent_++ % 2];
    pinned.copied().wait();

    auto* pieces = pinned.table<kernels::Piece>();
    std::vector<std::byte*> targets;
    std::uint32_t used = 0;
    for (const MutableByteSpan destination : destinations) {
      const auto size = static_cast<std::uint32_t>(destination.size());
      pieces[targets.size()] = {destination.data(), staging_ + used, size, 0};
      targets.push_back(pinned.data() + used);
      used += static_cast<std::uint32_t>(kernels::staged_size(size));
    }
    staying_on(queue_.device(), [&] { fill(targets); });

    queue_.to_device(device_pieces_, pieces, targets.size());
    queue_.to_device(staging_, pinned.data(), used);
    pinned.copied().record(queue_.stream());
    kernels::copy_pieces(device_pieces_, targets.size(), queue_.stream());
  }

  void finish() override {
    const OnDevice scope(queue_.device());
    queue_.wait();
  }

 private:
  std::size_t batch_size_;
  std::size_t sent_ = 0;
  std::byte* staging_ = nullptr;
  kernels::Piece* device_pieces_ = nullptr;
  std::vector<PinnedBatch> pinned_;
  Queue queue_;
};

}  // namespace

std::unique_ptr<GpuUpload> upload_to_gpu(Device device, Stream stream, std::size_t batch_size,
                                         const Hooks& hooks) {
  return if_kernels_work(device, stream, hooks, [&] {
    return std::make_unique<CudaUpload>(device, stream, batch_size, hooks);
  });
}

}  // namespace tensorcas
