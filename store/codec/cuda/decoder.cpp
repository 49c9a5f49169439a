// A load sends stored bytes in batches. While the GPU decodes one and computes its checksums, the
// host reads the next. Those that hold are then scattered to their destinations.

#include <algorithm>
#include <utility>

#include "store/codec/cuda/codec_probe.h"
#include "store/codec/cuda/tables.h"
#include "store/codec/gpu_decoder.h"
#include "store/device/cuda/pinned.h"
#include "store/device/cuda/probe.h"

namespace tensorcas {
namespace {

using kernels::DecodeTask;
using kernels::padded;

/// A raw layer is its own result, and changes are applied to it where it lies.
std::uint32_t room_for_layer(const GpuDecodeJob& job, const GpuDecodeJob::Layer& layer) {
  return layer.codec == Codec::kRaw && job.layers.size() > 1
             ? padded(layer.stored_size)
             : static_cast<std::uint32_t>(kernels::staged_size(layer.stored_size));
}

std::uint64_t stored_room(const GpuDecodeJob& job) {
  std::uint64_t room = 0;
  for (const GpuDecodeJob::Layer& layer : job.layers) room += room_for_layer(job, layer);
  return room;
}

/// What the job needs on the GPU besides its stored bytes.
std::uint64_t decoding_room(const GpuDecodeJob& job) {
  const bool is_raw = !job.layers.empty() && job.layers.front().codec == Codec::kRaw;
  const bool decodes = job.layers.size() > (is_raw ? 1U : 0U);
  return (is_raw ? 0 : padded(job.size)) +
         (decodes ? padded(kernels::decode_scratch_size(job.size)) : 0);
}

/// Whether its codecs and sizes are those of a chain that the kernels know.
bool is_plausible(const GpuDecodeJob& job) {
  bool has_base = job.base != nullptr;
  for (const auto& [codec, stored_size] : job.layers) {
    if (!decodes_on_gpus(codec) || needs_base(codec) != std::exchange(has_base, true)) return false;
    if (stored_size > job.size || (codec == Codec::kRaw && stored_size != job.size)) return false;
  }
  return has_base && job.size <= kChunkSize &&
         std::ranges::all_of(job.destinations, [&](const GpuDecodeJob::Destination& each) {
           return each.skip + each.bytes.size() <= job.size;
         });
}

class CudaDecoder {
 public:
  CudaDecoder(Device device, Stream stream, std::span<const GpuDecodeJob> jobs,
              const GpuDecodeOptions& options, const Hooks& hooks)
      : jobs_(jobs), batch_size_(options.batch_size), work_(device, stream, hooks) {
    std::uint64_t wanted = kGap;
    for (const GpuDecodeJob& job : jobs) wanted += stored_room(job) + decoding_room(job);
    scratch_ = allocate_codec_scratch(work_, wanted, batch_size_, options.device_budget);
    const std::size_t rows = std::min(jobs.size(), kMostJobs);
    tables_.allocate(work_, std::max<std::size_t>(rows, 256));
    device_checksums_ = work_.allocate<std::uint64_t>(rows);
  }

  void run(const FillLayers& fill, std::span<std::uint8_t> done) {
    std::size_t turn = 0;
    for (std::size_t next = 0; next < jobs_.size() && !meets_mostly_zstd();) {
      const IndexRange batch = batch_from(next);
      next = std::max(batch.end, next + 1);
      if (batch.end == batch.begin) continue;
      if (pinned_.size() < 2) pinned_.emplace_back(work_.device(), batch_size_);
      std::byte* pinned = pinned_[turn++ % 2].data();
      std::vector<std::byte*> rooms;
      std::size_t used = 0;
      for (const GpuDecodeJob& job : slice(jobs_, batch)) {
        for (const auto& layer : job.layers) {
          rooms.push_back(pinned + std::exchange(used, used + room_for_layer(job, layer)));
        }
      }
      staying_on(work_.device(), [&] { fill(batch, rooms); });
      deliver(done);
      decode(batch, pinned, rooms);
    }
    deliver(done);
    tables_.wait();
  }

 private:
  static constexpr std::size_t kMostJobs = kMaxBatchItems / 4;
  /// Lies between the stored bytes and the rest, for the decoder's slack and for alignment.
  static constexpr std::size_t kGap = 2 * padded(kernels::kDecodeSlack);

  struct Sent {
    std::size_t job;
    const std::byte* bytes;
  };

  /// As many jobs as fit. It is empty if the first is one for the host.
  IndexRange batch_from(std::size_t first) const {
    std::uint64_t stored = 0;
    std::uint64_t decoding = kGap;
    std::size_t end = first;
    for (; end < jobs_.size() && end - first < kMostJobs && is_plausible(jobs_[end]); ++end) {
      stored += stored_room(jobs_[end]);
      decoding += decoding_room(jobs_[end]);
      if (stored > batch_size_ || stored + decoding > scratch_.size()) break;
    }
    return {first, end};
  }

  /// The host has to read those again, so it had better take the rest too.
  bool meets_mostly_zstd() const { return closed_bytes_ > open_bytes_ + batch_size_; }

  void decode(IndexRange batch, const std::byte* pinned, std::span<std::byte* const> rooms) {
    std::vector<kernels::Piece> bases;
    std::vector<std::vector<DecodeTask>> levels;
    std::vector<kernels::Extent> extents;
    std::vector<Address> addresses;
    std::byte* back = scratch_.data() + scratch_.size() / padded(1) * padded(1);
    IndexRange unsent{0, 0};
    const auto upload = [&] {
      work_.to_device(&scratch_[unsent.begin], pinned + unsent.begin, unsent.end - unsent.begin);
    };
    for (std::size_t i = batch.begin; i < batch.end; ++i) {
      const GpuDecodeJob& job = jobs_[i];
      const auto layers = std::exchange(rooms, rooms.subspan(job.layers.size()));
      bool all_open = true;
      for (std::size_t j = 0; j < job.layers.size(); ++j) {
        const auto& [codec, stored_size] = job.layers[j];
        all_open = all_open && is_open({codec, {layers[j], stored_size}}, job.size);
      }
      (all_open ? open_bytes_ : closed_bytes_) += stored_room(job);
      unsent.end += all_open ? stored_room(job) : 0;
      if (!all_open) {
        upload();
        unsent.begin = unsent.end += stored_room(job);
        continue;
      }

      std::byte* bytes = back -= decoding_room(job);
      std::byte* scratch = bytes + padded(job.size);
      if (job.base != nullptr) bases.push_back({bytes, job.base, job.size, 0});
      levels.resize(std::max(levels.size(), job.layers.size()));
      for (std::size_t j = 0; j < job.layers.size(); ++j) {
        const auto& [codec, stored_size] = job.layers[j];
        std::byte* stored = scratch_.data() + (layers[j] - pinned);
        if (codec == Codec::kRaw) {
          scratch = std::exchange(bytes, stored);
          continue;
        }
        const auto kind =
            needs_base(codec) ? DecodeTask::Kind::kChanges : DecodeTask::Kind::kPlanes;
        levels[j].push_back({stored, bytes, scratch, stored_size, job.size, kind});
      }
      extents.push_back({bytes, job.size});
      addresses.push_back(job.address);
      sent_.push_back({i, bytes});
    }
    upload();
    tables_.copy(bases);
    for (const std::vector<DecodeTask>& tasks : levels) {
      kernels::decode_chunks(tables_.upload(tasks), tasks.size(), work_.stream());
    }
    const kernels::Extent* chunks = tables_.upload(std::move(extents));
    kernels::checksum_chunks(chunks, tables_.upload(std::move(addresses)), sent_.size(),
                             device_checksums_, work_.stream());
  }

  /// Waits for the last batch, which also frees its pinned memory, and scatters what is right.
  void deliver(std::span<std::uint8_t> done) {
    if (sent_.empty()) return;
    checksums_.resize(sent_.size());
    work_.to_host(checksums_.data(), device_checksums_, checksums_.size());
    tables_.wait();
    std::vector<kernels::Piece> pieces;
    for (std::size_t i = 0; i < sent_.size(); ++i) {
      const auto [job, bytes] = sent_[i];
      if (checksums_[i] != jobs_[job].checksum) continue;
      done[job] = 1;
      for (const auto& [skip, to] : jobs_[job].destinations) {
        pieces.push_back({to.data(), bytes + skip, static_cast<std::uint32_t>(to.size()), 0});
      }
    }
    sent_.clear();
    tables_.copy(pieces);
  }

  std::span<const GpuDecodeJob> jobs_;
  std::size_t batch_size_;
  std::vector<Sent> sent_;
  std::uint64_t open_bytes_ = 0;
  std::uint64_t closed_bytes_ = 0;
  MutableByteSpan scratch_;
  std::uint64_t* device_checksums_ = nullptr;

  // Host memory that enqueued copies touch.
  Tables tables_;
  std::vector<std::uint64_t> checksums_;
  std::vector<PinnedBatch> pinned_;

  StreamWork work_;
};

}  // namespace

std::vector<std::uint8_t> decode_on_gpu(Device device, Stream stream,
                                        std::span<const GpuDecodeJob> jobs,
                                        const GpuDecodeOptions& options, const Hooks& hooks,
                                        const FillLayers& fill) {
  std::vector<std::uint8_t> done(jobs.size());
  if (jobs.empty()) return done;
  const auto decoder = if_kernels_work(device, stream, hooks, [&] {
    const OnDevice scope(device);
    return codec_works(device, stream, hooks)
               ? std::make_unique<CudaDecoder>(device, stream, jobs, options, hooks)
               : nullptr;
  });
  if (decoder) staying_on(device, [&] { decoder->run(fill, done); });
  return done;
}

}  // namespace tensorcas
