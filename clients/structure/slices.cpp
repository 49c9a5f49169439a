#include "clients/structure/slices.h"

#include <algorithm>

#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::structure {
namespace {

Layout sliced(Layout layout, std::span<const Span> spans) {
  const auto refuse = [&] {
    throw InvalidArgumentError("the slice does not lie within its " + describe(layout));
  };
  if (spans.size() != layout.shape.size()) refuse();
  for (std::size_t d = 0; d < spans.size(); ++d) {
    const auto [start, count, step] = spans[d];
    if (start < 0 || count < 0 || step < 1) refuse();
    if (count > 0 && (start >= layout.shape[d] || count - 1 > (layout.shape[d] - 1 - start) / step))
      refuse();
  }
  for (std::size_t d = 0; d < spans.size(); ++d) {
    if (spans[d].count > 0) layout.offset += spans[d].start * layout.strides[d] * layout.dtype.size;
    layout.shape[d] = spans[d].count;
    layout.strides[d] *= spans[d].count > 1 ? spans[d].step : 0;
  }
  layout.conjugated = layout.negated = false;
  return layout;
}

}  // namespace

ByteSpan SliceReader::chunk_from(Reader& reader, const StoredTensor& tensor, std::uint64_t offset) {
  constexpr std::size_t kMostKept = 8;
  const std::uint64_t start = offset / kChunkSize * kChunkSize;
  const std::uint64_t begin = std::max(start, tensor.layout.offset);
  const std::uint64_t end =
      std::min(start + kChunkSize, tensor.layout.offset + tensor.layout.extent());
  auto found = std::ranges::find_if(kept_, [&](const Kept& each) {
    return each.begin == begin && each.end == end && each.storage == tensor.storage;
  });
  if (found == kept_.end()) {
    if (kept_.size() < kMostKept) kept_.emplace_back();
    found = std::prev(kept_.end());
    found->end = 0;  // If the read fails, it holds nothing.
    reader.read({{{tensor.storage, begin, {found->bytes.data(), end - begin}, true}}});
    found->storage = tensor.storage;
    found->begin = begin;
    found->end = end;
  }
  kept_.splice(kept_.begin(), kept_, found);
  return {found->bytes.data() + (offset - begin), end - offset};
}

void SliceReader::read(Reader& reader, const StoredTensor& tensor, std::span<const Span> spans,
                       MutableByteSpan into) {
  Layout view = sliced(tensor.layout, spans);
  const Layout packed = Layout::contiguous(view.dtype, view.shape);
  if (into.size() != packed.extent())
    throw InvalidArgumentError("the memory does not have the size of " + describe(packed));
  if (into.empty()) return;
  if (view.has_same_bytes_as(packed)) {
    if (into.size() >= kChunkSize / 2 || into.size() == tensor.layout.extent())
      return reader.read({{{tensor.storage, view.offset, {into.data(), into.size()}, true}}});
    for (std::uint64_t done = 0; done < into.size();) {
      const ByteSpan bytes = chunk_from(reader, tensor, view.offset + done);
      const std::size_t size = std::min<std::size_t>(bytes.size(), into.size() - done);
      std::ranges::copy(bytes.first(size), into.subspan(done).begin());
      done += size;
    }
    return;
  }

  // The slice has gaps. It is read in pieces along its widest stride, each through scratch memory.
  constexpr std::uint64_t kScratch = std::uint64_t{16} << 20;
  const auto outer = std::ranges::max_element(view.strides) - view.strides.begin();
  const std::int64_t rows = std::exchange(view.shape[outer], 1);
  const std::uint64_t row_size = view.extent();
  const std::uint64_t stride = view.strides[outer] * view.dtype.size;
  const bool skips_chunks = stride >= row_size + kChunkSize;
  const std::uint64_t pitch = skips_chunks ? row_size : stride;
  const auto at_once = static_cast<std::int64_t>(1 + kScratch / std::max<std::uint64_t>(pitch, 1));
  const AlignedBuffer scratch((std::min(rows, at_once) - 1) * pitch + row_size);
  const std::uint64_t offset = std::exchange(view.offset, 0);
  view.strides[outer] = static_cast<std::int64_t>(pitch / view.dtype.size);
  for (std::int64_t first = 0; first < rows; first += at_once) {
    Layout target = packed;
    target.shape[outer] = view.shape[outer] = std::min(at_once, rows - first);
    target.offset = first * packed.strides[outer] * view.dtype.size;
    std::vector<StorageRead> reads;
    for (std::int64_t row = 0; row < (skips_chunks ? view.shape[outer] : 1); ++row) {
      reads.push_back({tensor.storage,
                       offset + (first + row) * stride,
                       {scratch.data() + row * pitch, skips_chunks ? row_size : view.extent()}});
    }
    reader.read(reads);
    copy_values(view, scratch.data(), target, into.data());
  }
}

}  // namespace tensorcas::structure
