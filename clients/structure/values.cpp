#include "clients/structure/values.h"

#include <algorithm>
#include <utility>

#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

void apply_signs(const Layout& layout, MutableByteSpan bytes) {
  const std::string& name = layout.dtype.name;
  const bool is_complex = name.starts_with("complex");
  const std::size_t width = layout.dtype.size / (is_complex ? 2 : 1);
  if (width == 0 || (!layout.negated && !layout.conjugated)) return;
  const bool is_float = is_complex || name.find("float") != std::string::npos;
  for (std::size_t i = 0; i < bytes.size() / width; ++i) {
    if (layout.negated == (layout.conjugated && is_complex && i % 2 == 1)) continue;
    const MutableByteSpan number = bytes.subspan(i * width, width);
    if (is_float) {
      number.back() ^= std::byte{0x80};
      continue;
    }
    unsigned carry = 1;
    for (std::byte& each : number) {
      carry += std::to_integer<unsigned>(~each);
      each = static_cast<std::byte>(carry);
      carry >>= 8;
    }
  }
}

}  // namespace

Values::Values(Reader& reader, StoredTensor tensor)
    : reader_(reader),
      tensor_(std::move(tensor)),
      packed_(Layout::contiguous(tensor_.layout.dtype, tensor_.layout.shape)),
      size_(packed_.extent()) {
  packed_.conjugated = tensor_.layout.conjugated;
  packed_.negated = tensor_.layout.negated;
  is_packed_ = packed_.has_same_bytes_as(tensor_.layout);
}

bool Values::is_verbatim() const {
  return is_packed_ && tensor_.layout.offset == 0 && !packed_.conjugated && !packed_.negated;
}

void Values::read(std::uint64_t offset, MutableByteSpan into) {
  if (into.empty()) return;
  if (is_packed_) {
    reader_.read({{{tensor_.storage, tensor_.layout.offset + offset, {into.data(), into.size()}}}});
  } else {
    if (gathered_.empty()) gather();
    std::copy_n(gathered_.data() + offset, into.size(), into.begin());
  }
  apply_signs(packed_, into);
}

void Values::gather() {
  constexpr std::uint64_t kLargestExpansion = std::uint64_t{1} << 30;
  Layout layout = tensor_.layout;
  const std::uint64_t offset = std::exchange(layout.offset, 0);
  // A few forged bytes can describe any size, so look at the last byte before allocating.
  std::byte last{};
  reader_.read({{{tensor_.storage, offset + layout.extent() - 1, {&last, 1}}}});
  if (size_ > layout.extent() + kLargestExpansion) {
    throw LimitError("the tensor " + describe(layout) +
                     " repeats its elements to more than 1 GiB; "
                     "export it as .pt, or load it, which keeps its strides");
  }
  Bytes stored(layout.extent());
  reader_.read({{{tensor_.storage, offset, {stored.data(), stored.size()}}}});
  gathered_.resize(size_);
  copy_values(layout, stored.data(), packed_, gathered_.data());
}

void Values::for_each_window(const std::function<void(ByteSpan)>& consume) {
  const std::uint64_t element = packed_.dtype.size;
  Bytes window;
  for (std::uint64_t done = 0; done < size_; done += window.size()) {
    window.resize(std::min(size_ - done, std::max(kWindow / element, std::uint64_t{1}) * element));
    read(done, window);
    consume(window);
  }
}

}  // namespace tensorcas
