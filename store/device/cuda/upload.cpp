// The GPU half of a load: one copy for a whole batch, then a scatter to the destinations.

#include "store/device/cuda/pinned.h"
#include "store/device/cuda/probe.h"

namespace tensorcas {
namespace {

class CudaUpload final : public GpuUpload {
 public:
  CudaUpload(Device device, Stream stream, std::size_t batch_size, const Hooks& hooks)
      : batch_size_(batch_size), work_(device, stream, hooks) {
    const OnDevice scope(device);
    // One device buffer serves every batch, because the stream orders its uses.
    staging_ = work_.allocate<std::byte>(PinnedBatch::capacity(batch_size));
    device_pieces_ = work_.allocate<kernels::Piece>(kMaxBatchItems);
  }

  void send(std::span<const MutableByteSpan> destinations, const Fill& fill) override {
    const OnDevice scope(work_.device());
    if (pinned_.size() < 2) pinned_.emplace_back(work_.device(), batch_size_);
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
    staying_on(work_.device(), [&] { fill(targets); });

    work_.to_device(device_pieces_, pieces, targets.size());
    work_.to_device(staging_, pinned.data(), used);
    pinned.copied().record(work_.stream());
    kernels::copy_pieces(device_pieces_, targets.size(), work_.stream());
  }

  void finish() override {
    const OnDevice scope(work_.device());
    work_.wait();
  }

 private:
  std::size_t batch_size_;
  std::size_t sent_ = 0;
  std::byte* staging_ = nullptr;
  kernels::Piece* device_pieces_ = nullptr;
  std::vector<PinnedBatch> pinned_;
  StreamWork work_;
};

}  // namespace

std::unique_ptr<GpuUpload> upload_to_gpu(Device device, Stream stream, std::size_t batch_size,
                                         const Hooks& hooks) {
  return if_kernels_work(device, stream, hooks, [&] {
    return std::make_unique<CudaUpload>(device, stream, batch_size, hooks);
  });
}

}  // namespace tensorcas
