#include "clients/structure/batches.h"

#include <algorithm>
#include <map>
#include <utility>

#include "tensorcas/follow.h"

namespace tensorcas::structure {
namespace {

/// A batch takes no more copies once it needs this much scratch memory.
constexpr std::uint64_t kScratchPerBatch = std::uint64_t{64} << 20;

enum class Order : std::uint8_t {
  kFree,
  kMatters,     ///< The target's memory meets that of another.
  kSuperseded,  ///< A later transfer overwrites the same view.
};

std::vector<Order> orders_of(std::span<const Transfer> transfers) {
  std::vector<Order> orders(transfers.size());
  std::map<View, std::size_t> last;
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    std::optional<View> view = view_of(transfers[i].target);
    if (!view || !transfers[i].source) continue;
    const auto [known, is_new] = last.try_emplace(*std::move(view), i);
    if (!is_new) orders[std::exchange(known->second, i)] = Order::kSuperseded;
  }
  std::pair<Device, std::uintptr_t> end;
  std::size_t furthest = 0;
  for (const auto& [view, i] : last) {
    if (std::pair(view.device, view.address) < end) orders[i] = orders[furthest] = Order::kMatters;
    const std::pair own(view.device, view.address + transfers[i].target.layout.extent());
    if (own > end) std::tie(end, furthest) = std::pair(own, i);
  }
  return orders;
}

/// The reader cuts blocks only from row-major tensors. Of any other, a block is just a view.
Source readable(Source source) {
  Layout& layout = source.layout;
  if (!source.box || Layout::contiguous(layout.dtype, layout.shape).has_same_bytes_as(layout))
    return source;
  for (std::size_t d = 0; d < layout.shape.size(); ++d)
    layout.offset += source.box->offsets[d] * layout.strides[d] * layout.dtype.size;
  layout.shape = source.box->sizes;
  return {layout, source.storage};
}

/// Cuts the source along its widest stride, and adds a batch for each part.
void add_parts(std::size_t transfer, const Source& source, std::vector<Batch>& batches) {
  constexpr std::uint64_t kPartSize = kScratchPerBatch / 4;
  const Layout& whole = source.layout;
  const auto width = [&](std::size_t d) { return whole.shape[d] > 1 ? whole.strides[d] : 0; };
  std::size_t outer = 0;
  for (std::size_t d = 1; d < whole.shape.size(); ++d) {
    if (width(d) > width(outer)) outer = d;
  }
  const std::uint64_t stride = whole.strides[outer] * whole.dtype.size;
  const auto rows = static_cast<std::int64_t>(std::max<std::uint64_t>(kPartSize / stride, 1));
  for (std::int64_t start = 0; start < whole.shape[outer]; start += rows) {
    Layout layout = whole;
    layout.shape[outer] = std::min(rows, whole.shape[outer] - start);
    layout.offset += start * stride;
    Batch& batch = batches.emplace_back();
    batch.scratch_bytes = layout.extent();
    batch.part = {outer, start};
    batch.reads.push_back({{layout, source.storage}, {nullptr, batch.scratch_bytes}, 0});
    layout.offset = 0;
    batch.copies.push_back({transfer, std::move(layout)});
  }
}

std::pair<std::vector<StorageRead>, std::vector<BoxRead>> reads_of(const Batch& batch,
                                                                   std::byte* scratch) {
  std::vector<StorageRead> ranges;
  std::vector<BoxRead> boxes;
  for (const auto& [source, buffer, scratch_offset, may_be_held] : batch.reads) {
    MutableBuffer into = buffer;
    if (scratch_offset) into.data = scratch + *scratch_offset;
    const Address& storage = source.storage.value();
    source.box ? boxes.push_back({storage, source.layout, *source.box, into, may_be_held})
               : ranges.push_back({storage, source.layout.offset, into, false, may_be_held});
  }
  return {std::move(ranges), std::move(boxes)};
}

}  // namespace

std::optional<View> view_of(const Target& target) {
  const Layout& layout = target.layout;
  if (!target.storage || layout.extent() == 0) return std::nullopt;
  const auto address = reinterpret_cast<std::uintptr_t>(target.storage->data) + layout.offset;
  return View{target.storage->device, address, layout.dtype.name, layout.shape, layout.strides};
}

std::vector<Batch> plan_batches(std::span<const Transfer> transfers) {
  const std::vector<Order> orders = orders_of(transfers);
  std::vector<Batch> batches(1);
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    const auto& [target, given] = transfers[i];
    if (!given || orders[i] == Order::kSuperseded) continue;
    if (!given->storage) {
      batches.back().copies.push_back({i});
      continue;
    }
    Source source = readable(*given);
    Layout arriving =
        source.box ? Layout::contiguous(source.layout.dtype, source.box->sizes) : source.layout;
    const std::uint64_t size = arriving.extent();
    if (size == 0) continue;

    if (target.storage && target.is_reachable && target.layout.has_same_bytes_as(arriving)) {
      MutableBuffer into = *target.storage;
      into.data = static_cast<std::byte*>(into.data) + target.layout.offset;
      into.size = size;
      // The reads of one batch run in any order, and before its copies.
      Batch& batch = orders[i] == Order::kMatters ? batches.emplace_back() : batches.front();
      batch.reads.push_back({std::move(source), into, std::nullopt, orders[i] == Order::kFree});
      continue;
    }
    if (size > kScratchPerBatch && !source.box && target.storage && arriving.is_dense() &&
        target.layout.dtype != arriving.dtype) {
      add_parts(i, source, batches);
      continue;
    }
    const std::uint64_t used = batches.back().scratch_bytes;
    Batch& batch =
        used > 0 && used + size > kScratchPerBatch ? batches.emplace_back() : batches.back();
    constexpr std::uint64_t kAlignment = 64;
    arriving.offset = (batch.scratch_bytes + kAlignment - 1) / kAlignment * kAlignment;
    batch.scratch_bytes = arriving.offset + size;
    batch.reads.push_back({std::move(source), {nullptr, size}, arriving.offset});
    batch.copies.push_back({i, std::move(arriving)});
  }
  return batches;
}

void Batch::read(Reader& reader, std::byte* scratch) const {
  const auto [ranges, boxes] = reads_of(*this, scratch);
  reader.read(ranges);
  reader.read_boxes(boxes);
}

Patch Batch::prepare(Reader& reader, std::byte* scratch) const {
  const auto [ranges, boxes] = reads_of(*this, scratch);
  return reader.prepare(ranges, boxes);
}

}  // namespace tensorcas::structure
