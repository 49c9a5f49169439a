#include "store/codec/changed_elements.h"

#include "store/codec/flag_coder.h"

namespace tensorcas {

std::optional<ChangedElements> changed_elements(const Encoded& delta, std::size_t size) {
  if (delta.codec != Codec::kChanges) return std::nullopt;
  WireReader in(delta.bytes, "its list of changes");
  const std::size_t width = in.get<kernels::ElementLayout>().width;
  in.get<std::uint16_t>();  // The pivot.
  const std::size_t classes = in.get<std::uint8_t>();
  const std::size_t changed = in.get<std::uint32_t>();
  if (classes != 1 || size % width != 0) return std::nullopt;
  const std::size_t count = in.get<std::uint32_t>();
  const StoredFlags flags(in, count);
  if (flags.listed_ones() != changed) return std::nullopt;
  ChangedElements elements{width, std::vector<std::uint32_t>(changed)};
  flags.decode_positions(elements.positions.data());
  return elements;
}

}  // namespace tensorcas
