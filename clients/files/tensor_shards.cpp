#include "clients/files/tensor_shards.h"

#include "clients/files/bad_input.h"
#include "tensorcas/snapshot.h"

namespace tensorcas::files {
namespace {

bool fills_its_segment(const Layout& layout, const Segment& segment) {
  return layout.has_same_bytes_as(Layout::contiguous(layout.dtype, layout.shape)) &&
         layout.offset == 0 && layout.extent() == segment.size;
}

/// Where a box starts among the bytes of its row-major tensor, if it is one range of them.
std::optional<std::uint64_t> range_start_of(const Box& box, Layout whole) {
  std::uint64_t start = 0;
  for (std::size_t d = 0; d < box.offsets.size(); ++d)
    start += box.offsets[d] * whole.strides[d] * whole.dtype.size;
  whole.shape = box.sizes;
  return whole.is_dense() ? std::optional(start) : std::nullopt;
}

}  // namespace

std::map<std::uint64_t, std::size_t> row_ranges_of(const FileTensor& tensor,
                                                   std::span<const Segment> segments) {
  std::map<std::uint64_t, std::size_t> ranges;
  for (const auto& [box, layout, segment] : tensor.shards) {
    const std::optional<std::uint64_t> start = range_start_of(box, tensor.layout);
    if (!start || !fills_its_segment(layout, segments[segment])) return {};
    ranges[*start] = segment;
  }
  return ranges;
}

Address put_shards_of(const FileTensor& tensor, std::span<const Segment> segments,
                      std::span<const Address> storages, const ReadSegment& read,
                      Transaction& transaction) {
  std::vector<StoredShard> shards;
  for (const FileTensor::Shard& shard : tensor.shards) {
    const Segment& segment = segments[shard.segment];
    shards.push_back({shard.box, storages[shard.segment]});
    if (fills_its_segment(shard.layout, segment)) continue;
    // A stored shard must be row-major, so this one needs a copy.
    Bytes stored(segment.size);
    reading_input([&] { read(segment, 0, stored); });
    const Layout packed = Layout::contiguous(shard.layout.dtype, shard.layout.shape);
    Bytes values(packed.extent());
    copy_values(shard.layout, stored.data(), packed, values.data());
    const StorageSource source{{values.data(), values.size()}, packed.dtype};
    shards.back().storage = transaction.put_storages({&source, 1}).front();
  }
  return put_sharded(transaction, tensor.layout, shards);
}

}  // namespace tensorcas::files
