#include "store/write/sign_sample.h"

#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

using kernels::PlaneCoder;

constexpr std::size_t kSampledSigns = 512;

bool has_signs_to_sample(const PlainObject& object) {
  const kernels::ElementLayout layout = object.elements.layout();
  return layout.exponent_bits > 0 && object.bytes.size() / layout.width >= 2 * kSampledSigns;
}

/// `sign_in_base` gives 0 or 1 for the number of an element.
template <class SignOf>
bool half_of_signs_differ(const PlainObject& object, const SignOf& sign_in_base) {
  const std::size_t width = object.elements.width;
  // An odd step, so that the samples do not all fall in one column of a matrix.
  const std::size_t step = (object.bytes.size() / width / kSampledSigns - 1) | 1;
  std::size_t flips = 0;
  for (std::size_t i = 0; i < kSampledSigns * step; i += step)
    flips +=
        std::to_integer<std::size_t>((object.bytes[(i + 1) * width - 1] >> 7) ^ sign_in_base(i));
  return flips > kSampledSigns * 9 / 20 && flips < kSampledSigns * 11 / 20;
}

}  // namespace

bool is_unrelated(const PlainObject& object, const ConstBuffer& base) {
  const auto* bytes = static_cast<const std::byte*>(base.data);
  const auto sign_of = [&](std::size_t i) {
    return bytes[(i + 1) * object.elements.width - 1] >> 7;
  };
  return has_signs_to_sample(object) && base.device.is_cpu() &&
         half_of_signs_differ(object, sign_of);
}

bool is_unrelated_to_stored(const PlainObject& object, const Copy& base, PackReader& reader) {
  const Slot& slot = base.slot;
  if (!has_signs_to_sample(object) || slot.codec != Codec::kPlanes ||
      slot.size != object.bytes.size())
    return false;
  // The first plane has each element's sign in its lowest bit.
  constexpr std::size_t kHeaders =
      sizeof(std::uint8_t) + sizeof(PlaneCoder) + sizeof(std::uint32_t);
  const std::size_t count = slot.size / object.elements.width;
  const auto look = [&] {
    WireReader in(reader.read(base.pack, slot.offset, kHeaders + count, false), "a plane");
    if (in.get<std::uint8_t>() != object.elements.width || in.get<PlaneCoder>() != PlaneCoder::kRaw)
      return false;
    const ByteSpan plane = in.sized();
    return plane.size() == count &&
           half_of_signs_differ(object, [&](std::size_t i) { return plane[i] & std::byte{1}; });
  };
  return kHeaders + count <= slot.stored_size && unless_unreadable(look).value_or(false);
}

}  // namespace tensorcas
