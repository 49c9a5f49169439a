// A save takes its new chunks through the GPU's scratch memory in rounds. A round gathers them,
// hashes those copies and their bases, encodes them, and decodes the results again. The host waits
// for the sizes, and then has the results packed end to end and sent.

#include <algorithm>
#include <utility>

#include "store/codec/cuda/codec_probe.h"
#include "store/codec/cuda/device_bases.h"
#include "store/codec/cuda/parcel.h"
#include "store/codec/cuda/tables.h"

namespace tensorcas {
namespace {

/// Smaller chunks get no base, and a save of only such chunks is left to the host.
constexpr std::uint32_t kSmallestWorthEncoding = 2048;
/// After a delta that has not paid.
constexpr std::uint32_t kSavesWithoutDeltas = 7;

// These three follow store/write/delta_policy.h, so that the host can usually store what it gets.
// Where they differ, it only has to encode a chunk again.

bool delta_pays(std::uint32_t delta_size, std::uint32_t whole_size) {
  return delta_size != 0 && delta_size <= whole_size - whole_size / 16;
}

/// No other delta can rest on such a one, so its own base has to stay.
bool ends_chain(std::uint32_t delta_size, std::uint32_t size) { return 10 * delta_size > 3 * size; }

/// Deltas grow as their base ages. A run's average is lowest if it ends when one exceeds it.
bool extends_run(std::uint32_t delta_size, const KeptChunk& kept) {
  constexpr std::uint32_t kLongestRun = 4096;
  constexpr std::uint32_t kLineageSize = 56;
  return kept.run_length > 0 && kept.run_length < kLongestRun &&
         (delta_size + kLineageSize) * kept.run_length <=
             kept.run_bytes + (kept.run_length - 1) * kLineageSize;
}

class CudaEncoder : public std::enable_shared_from_this<CudaEncoder> {
 public:
  /// The options and the area are not used after run().
  CudaEncoder(const ChunkMap::Group& group, const GpuEncodeOptions& options, const Hooks& hooks,
              StagingArea& area)
      : group_(group), options_(options), area_(area), work_(device_, group.stream, hooks) {}

  /// Returns false if it declines. With `may_park`, the side stream may send what it can.
  bool run(std::span<const std::uint8_t> flags, bool may_park) {
    const OnDevice scope(device_);
    try {
      if (!prepare(flags)) return false;
    } catch (const NoScratchMemory&) {
      return false;
    }
    try {
      borrow_slabs(flags, may_park);
      choose_bases();
      for (const IndexRange round : rounds_) {
        const std::span jobs = slice(std::span(jobs_), round);
        encode(jobs);
        if (!decodes_again(jobs)) give_up(jobs);
        keep(jobs);
        ship(jobs);
      }
      close_parcel();
      send_parked();
    } catch (...) {
      work_.close();
      if (slabs_) slabs_->side().close();
      bases_.reset();
      open_.reset();
      parked_.clear();
      throw;
    }
    // Every copy is enqueued, so the allocator can have its memory back. If training needs that
    // before the copies are done, the allocator waits for them instead of running out.
    bases_.reset();
    const bool side_is_free = !slabs_ || slabs_->side().leave();
    if (work_.leave() && side_is_free) leases_.clear();
    return true;
  }

 private:
  struct Job {
    std::size_t index;  ///< In the group.
    Elements elements;
    std::uint32_t size;
    Parcel::Item result;
    std::byte* copy = nullptr;
    std::byte* scratch = nullptr;
    std::byte* base = nullptr;

    /// Whether checking its delta may turn the base into the next save's base, in place.
    bool advances_base() const {
      return base != nullptr && result.size != 0 && !ends_chain(result.size, size);
    }
    std::uint32_t scratch_size() const {
      const std::uint32_t to_check =
          kernels::attempt_room(size) + kernels::padded(size) + kernels::decode_scratch_size(size);
      return kernels::padded(
          std::max(kernels::encode_scratch_size(size, elements.width), to_check));
    }
    std::uint32_t room() const { return kernels::padded(size) + scratch_size(); }
    kernels::EncodeTask task() const { return {copy, base, scratch, size, elements.layout()}; }
  };

  bool prepare(std::span<const std::uint8_t> flags) {
    std::uint64_t wanted = 0;
    std::uint32_t largest = 0;
    for (std::size_t i = 0; i < flags.size(); ++i) {
      if (flags[i] == 0) continue;
      const ChunkMap::Chunk& chunk = group_.chunks[i];
      const auto size = static_cast<std::uint32_t>(chunk.bytes.size());
      const bool continues = !jobs_.empty() && jobs_.back().result.chunk->buffer == chunk.buffer;
      const Elements elements =
          continues ? jobs_.back().elements : Elements::of(options_.sources[chunk.buffer].dtype);
      jobs_.push_back({i, elements, size, {&chunk, {}, {}, 0}});
      if (jobs_.back().room() > options_.batch_size) return false;
      wanted += jobs_.back().room();
      largest = std::max(largest, size);
      bytes_to_encode_ += size;
    }
    if (largest < kSmallestWorthEncoding || !codec_works(device_, group_.stream, work_.hooks())) {
      return false;
    }
    // Another stream's part of the budget comes back first.
    const std::uint64_t reserved = std::min<std::uint64_t>(wanted, options_.batch_size);
    leases_.push_back(staying_on(device_, [&] { return area_.reserve_device(device_, reserved); }));
    scratch_ = allocate_codec_scratch(work_, wanted, options_.batch_size, options_.device_budget);
    borrowed_ = reserved;
    if (!may_borrow(scratch_.size() - reserved)) borrowed_ = scratch_.size();

    rounds_ = batches_of(jobs_.size(), scratch_.size(), kMaxBatchItems / 2,
                         [&](std::size_t i) { return jobs_[i].room(); });
    std::size_t most = 0;
    for (const IndexRange round : rounds_) most = std::max(most, round.end - round.begin);
    tables_.allocate(work_, 2 * most);
    device_addresses_ = work_.allocate<Address>(2 * most);
    device_checksums_ = work_.allocate<std::uint64_t>(most);
    device_sizes_ = work_.allocate<std::uint32_t>(most);
    return true;
  }

  bool may_borrow(std::uint64_t bytes) {
    if (options_.device_budget == 0) return true;
    if (borrowed_ + bytes > options_.device_budget) return false;
    Lease lease = area_.try_reserve_device(device_, bytes);
    if (!lease) return false;
    leases_.push_back(std::move(lease));
    borrowed_ += bytes;
    return true;
  }

  /// Without a budget, it takes only memory that an allocator can take back at any time.
  void borrow_slabs(std::span<const std::uint8_t> flags, bool may_park) {
    const Hooks& hooks = work_.hooks();
    const bool gives_way = hooks.allocate && hooks.frees_in_stream_order;
    const bool keeps_bases = gives_way && options_.find_missing;
    parks_ = may_park && (gives_way || options_.device_budget != 0);
    if (!parks_ && !keeps_bases) return;
    try {
      slabs_.emplace(device_, options_.batch_size, options_.device_budget != 0, hooks,
                     [this](std::uint64_t bytes) { return may_borrow(bytes); });
    } catch (const NoScratchMemory&) {
      parks_ = false;
      return;
    }
    if (keeps_bases) bases_.emplace(group_, flags, options_, *slabs_);
    work_.follow(slabs_->side());  // The last save may still be sending from the same memory.
  }

  void choose_bases() {
    if (!bases_) return;
    std::vector<Job*> candidates;
    std::vector<Address> addresses;
    for (Job& job : jobs_) {
      KeptChunk& kept = bases_->kept(job.index);
      if (!kept.address || job.size < kSmallestWorthEncoding || kept.skips > 0) continue;
      candidates.push_back(&job);
      addresses.push_back(*kept.address);
    }
    const auto missing = staying_on(device_, [&] { return options_.find_missing(addresses); });
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      if (missing[i] == 0) candidates[i]->base = bases_->place_of(candidates[i]->index);
    }
  }

  void encode(std::span<Job> jobs) {
    std::vector<kernels::Piece> gathered;
    std::vector<kernels::Extent> extents;
    std::vector<Job*> all;
    std::byte* front = scratch_.data();
    std::byte* back = front + scratch_.size() / kernels::padded(1) * kernels::padded(1);
    for (Job& job : jobs) {
      job.copy = std::exchange(front, front + kernels::padded(job.size));
      job.scratch = back -= job.scratch_size();
      gathered.push_back({job.copy, job.result.chunk->bytes.data(), job.size, 0});
      extents.push_back({job.copy, job.size});
      all.push_back(&job);
    }
    for (const Job& job : jobs) {
      if (job.base != nullptr) extents.push_back({job.base, job.size});
    }
    addresses_.resize(extents.size());
    checksums_.resize(jobs.size());
    tables_.copy(gathered);
    const kernels::Extent* on_device = tables_.upload(std::move(extents));
    kernels::hash_chunks(on_device, addresses_.size(), device_addresses_, work_.stream());
    kernels::checksum_chunks(on_device, device_addresses_, jobs.size(), device_checksums_,
                             work_.stream());
    launch_encoder(all);
    work_.to_host(addresses_.data(), device_addresses_, addresses_.size());
    work_.to_host(checksums_.data(), device_checksums_, checksums_.size());
    collect_sizes(all);

    std::vector<Job*> rejected;
    auto base_address = addresses_.begin() + std::ssize(jobs);
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      Job& job = jobs[i];
      job.result.address = addresses_[i];
      job.result.encoding.checksum = checksums_[i];
      if (job.base == nullptr) continue;
      KeptChunk& kept = bases_->kept(job.index);
      if (*base_address++ != kept.address) kept.address.reset();  // The allocator has reused it.
      if (kept.address && delta_pays(job.result.size, kept.whole_size)) {
        if (!ends_chain(job.result.size, job.size) || extends_run(job.result.size, kept)) continue;
        job.result.encoding.starts_run = true;
      }
      job.base = nullptr;
      rejected.push_back(&job);
    }
    encode_whole(rejected);
  }

  /// For those whose delta is of no use.
  void encode_whole(const std::vector<Job*>& jobs) {
    if (jobs.empty()) return;
    std::vector<std::uint32_t> delta_sizes;
    for (const Job* job : jobs) delta_sizes.push_back(job->result.size);
    launch_encoder(jobs);
    collect_sizes(jobs);
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      KeptChunk& kept = bases_->kept(jobs[i]->index);
      const std::uint32_t size = jobs[i]->result.size != 0 ? jobs[i]->result.size : jobs[i]->size;
      if (kept.address && !delta_pays(delta_sizes[i], size)) kept.skips = 1 + kSavesWithoutDeltas;
    }
  }

  /// Whether each result decodes to bytes with the checksum of its chunk. The host sees only a
  /// sample, which would miss a rare fault.
  bool decodes_again(std::span<const Job> jobs) {
    using Kind = kernels::DecodeTask::Kind;
    std::vector<kernels::Piece> bases;
    std::vector<kernels::DecodeTask> tasks;
    std::vector<kernels::Extent> extents;
    for (const Job& job : jobs) {
      std::byte* room = job.scratch + kernels::attempt_room(job.size);
      std::byte* bytes = job.advances_base() ? job.base : room;
      extents.push_back({job.result.size != 0 ? bytes : job.copy, job.size});
      if (job.result.size == 0) continue;
      if (job.base != nullptr && bytes == room) bases.push_back({room, job.base, job.size, 0});
      tasks.push_back({job.scratch, bytes, room + kernels::padded(job.size), job.result.size,
                       job.size, job.base != nullptr ? Kind::kChanges : Kind::kPlanes});
    }
    if (tasks.empty()) return true;
    tables_.copy(bases);
    kernels::decode_chunks(tables_.upload(tasks), tasks.size(), work_.stream());
    kernels::checksum_chunks(tables_.upload(std::move(extents)), device_addresses_, jobs.size(),
                             device_checksums_, work_.stream());
    work_.to_host(checksums_.data(), device_checksums_, checksums_.size());
    tables_.wait();
    return std::ranges::equal(checksums_, jobs, {}, {},
                              [](const Job& job) { return job.result.encoding.checksum; });
  }

  /// Sends the chunks raw. The host then checks each that this GPU has encoded and that is not yet
  /// written.
  void give_up(std::span<Job> jobs) {
    distrust_codec(device_);
    for (Job& job : jobs) {
      job.result.size = 0;
      job.base = nullptr;
    }
  }

  void launch_encoder(const std::vector<Job*>& jobs) {
    std::vector<kernels::EncodeTask> tasks;
    for (const Job* job : jobs) tasks.push_back(job->task());
    kernels::encode_chunks(tables_.upload(std::move(tasks)), jobs.size(), device_sizes_,
                           work_.stream());
  }

  void collect_sizes(const std::vector<Job*>& jobs) {
    sizes_.resize(jobs.size());
    work_.to_host(sizes_.data(), device_sizes_, sizes_.size());
    tables_.wait();
    // A size that cannot be right must not lead a copy astray. That chunk then goes raw.
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      jobs[i]->result.size = sizes_[i] <= jobs[i]->size ? sizes_[i] : 0;
    }
  }

  /// Describes the results, and frees the copies: each may become the next save's base, and is the
  /// result itself if that is raw.
  void keep(std::span<Job> jobs) {
    std::vector<kernels::Piece> pieces;
    for (Job& job : jobs) {
      auto& [chunk, address, encoding, size] = job.result;
      encoding.codec = size == 0 ? Codec::kRaw : job.base ? Codec::kChanges : Codec::kPlanes;
      if (size == 0) pieces.push_back({job.scratch, job.copy, size = job.size, 0});
      if (!bases_) continue;
      KeptChunk& kept = bases_->kept(job.index);
      if (job.base != nullptr || kept.skips > 0) bases_->count(job.index, job.size, size);
      if (job.base != nullptr) encoding.base = kept.address;
      if (kept.skips > 0) --kept.skips;
      const bool keeps_base = job.base != nullptr && !job.advances_base();
      if (job.base == nullptr) kept.whole_size = size;
      kept.run_length = keeps_base ? kept.run_length + 1 : job.base == nullptr ? 1 : 0;
      kept.run_bytes = (keeps_base ? kept.run_bytes : 0) + size;
      std::byte* place = bases_->place_of(job.index);
      if (place == nullptr || keeps_base) continue;
      if (job.base == nullptr) pieces.push_back({place, job.copy, job.size, 0});
      kept.address = address;
    }
    tables_.copy(pieces);
  }

  /// Packs the results into parcels: in a slab, or else where the copies were.
  void ship(std::span<const Job> jobs) {
    std::vector<kernels::Piece> pieces;
    const auto flush = [&] {
      tables_.copy(std::exchange(pieces, {}));
      if (open_ && open_->slab() == nullptr) open_->send(scratch_.data(), work_);
    };
    for (const Job& job : jobs) {
      bytes_encoded_ += job.size;
      bytes_shipped_ += job.result.size;
    }
    for (const Job& job : jobs) {
      if (!open_ || !open_->has_room_for(job.result)) {
        flush();
        close_parcel();
        open_parcel(jobs.back().index + 1);
      }
      const std::uint32_t size = job.result.size;
      std::byte* to = open_->slab() != nullptr ? open_->slab() + open_->bytes()
                                               : scratch_.data() + open_->unsent();
      // The padding crosses the bus too, and should not be whatever the memory held before.
      pieces.push_back(
          {to, job.scratch, size, static_cast<std::uint32_t>(kernels::staged_size(size) - size)});
      open_->add(job.result, job.elements);
    }
    flush();
  }

  /// The chunks before `done` have been encoded.
  void open_parcel(std::size_t done) {
    std::byte* slab = !parks_ ? nullptr : bases_ ? bases_->take_slab(done) : slabs_->borrow();
    open_ = std::make_unique<Parcel>(device_, options_.batch_size, slab);
    if (slab != nullptr) return work_.follow(slabs_->side());  // It may be allocated in that order.
    // The rest will probably shrink as those so far have.
    const double shrinking =
        static_cast<double>(bytes_shipped_) / static_cast<double>(bytes_encoded_);
    const auto expected =
        static_cast<std::uint64_t>(shrinking * static_cast<double>(bytes_to_encode_));
    const std::size_t parcels = (expected + options_.batch_size - 1) / options_.batch_size;
    pin(*open_, parcels - std::min(parcels, pinned_parcels_));
  }

  /// `expected` parcels are still to be pinned, which takes fewer calls all at once.
  void pin(Parcel& parcel, std::size_t expected) {
    const std::size_t size = PinnedBatch::memory_size(options_.batch_size);
    PinnedBatch::prepare(std::min(expected, area_.host_room() / size), options_.batch_size);
    parcel.pin(shared_from_this(), staying_on(device_, [&] { return area_.reserve_host(size); }));
    ++pinned_parcels_;
  }

  void close_parcel() {
    if (!open_) return;
    if (open_->slab() != nullptr) return parked_.push_back(std::move(open_));
    staying_on(device_, [&] { area_.hand_over(std::move(open_)); });
  }

  /// The caller's stream has had the bus first, because training waits for it.
  void send_parked() {
    if (slabs_) slabs_->side().follow(work_);
    for (std::size_t i = 0; i < parked_.size(); ++i) {
      pin(*parked_[i], parked_.size() - i);
      parked_[i]->send(parked_[i]->slab(), slabs_->side());
      area_.hand_over(std::move(parked_[i]));
    }
  }

  const ChunkMap::Group& group_;
  Device device_ = group_.device;
  const GpuEncodeOptions& options_;
  StagingArea& area_;
  std::vector<Job> jobs_;
  std::vector<IndexRange> rounds_;
  std::uint64_t bytes_to_encode_ = 0;
  std::uint64_t bytes_encoded_ = 0;
  std::uint64_t bytes_shipped_ = 0;
  std::size_t pinned_parcels_ = 0;
  bool parks_ = false;

  std::vector<Lease> leases_;
  std::uint64_t borrowed_ = 0;
  MutableByteSpan scratch_;
  Address* device_addresses_ = nullptr;
  std::uint64_t* device_checksums_ = nullptr;
  std::uint32_t* device_sizes_ = nullptr;

  // Host memory that enqueued copies touch.
  Tables tables_;
  std::vector<Address> addresses_;
  std::vector<std::uint64_t> checksums_;
  std::vector<std::uint32_t> sizes_;
  std::unique_ptr<Parcel> open_;
  std::vector<std::unique_ptr<Parcel>> parked_;

  std::optional<Slabs> slabs_;
  std::optional<DeviceBases> bases_;
  StreamWork work_;
};

/// For a save that waits. It passes on each parcel while the next is on its way.
class ConsumingArea final : public StagingArea {
 public:
  ConsumingArea(std::size_t batch_size, const ConsumeChunks& consume)
      : batch_size_(batch_size), consume_(consume) {}

  Lease reserve_host(std::uint64_t /*bytes*/) override { return {}; }
  Lease reserve_device(Device /*device*/, std::uint64_t /*bytes*/) override { return {}; }
  std::uint64_t host_room() override {
    return (last_ ? 1 : 2) * PinnedBatch::memory_size(batch_size_);
  }
  Lease try_reserve_device(Device /*device*/, std::uint64_t bytes) override {
    return std::make_shared<std::uint64_t>(bytes);
  }
  void hand_over(std::unique_ptr<StagedBatch> batch) override {
    if (const auto earlier = std::exchange(last_, std::move(batch))) earlier->drain(consume_);
  }

 private:
  std::size_t batch_size_;
  const ConsumeChunks& consume_;
  std::unique_ptr<StagedBatch> last_;
};

}  // namespace

bool download_encoded(const ChunkMap::Group& group, std::span<const std::uint8_t> flags,
                      const GpuEncodeOptions& options, const Hooks& hooks,
                      const ConsumeChunks& consume) {
  if (std::ranges::count(flags, 1) == 0) return false;
  ConsumingArea area(options.batch_size, consume);
  const auto encoder = std::make_shared<CudaEncoder>(group, options, hooks, area);
  if (!encoder->run(flags, /*may_park=*/false)) return false;
  area.hand_over(nullptr);
  return true;
}

bool stage_encoded(const ChunkMap::Group& group, std::span<const std::uint8_t> flags,
                   const GpuEncodeOptions& options, const Hooks& hooks, StagingArea& area) {
  return std::ranges::count(flags, 1) > 0 &&
         std::make_shared<CudaEncoder>(group, options, hooks, area)->run(flags, /*may_park=*/true);
}

}  // namespace tensorcas
