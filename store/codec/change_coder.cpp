#include "store/codec/change_coder.h"

#include <algorithm>
#include <utility>

namespace tensorcas {

std::byte* ChangeEncoder::encode(ByteSpan bytes, ByteSpan base, kernels::ElementLayout layout,
                                 std::byte* out) {
  const std::size_t count = bytes.size() / layout.width;
  std::uint64_t* flags = changed_.words();
  kernels::flag_differences(bytes.data(), base.data(), count, layout.width, flags);
  const std::uint32_t changed = kernels::count_flags(flags, count).ones;
  const std::byte* now = bytes.data();
  const std::byte* before = base.data();
  if (changed < count) {
    kernels::pack_flagged(std::exchange(now, now_.data()), flags, count, layout.width, now_.data());
    kernels::pack_flagged(std::exchange(before, before_.data()), flags, count, layout.width,
                          before_.data());
  }
  const kernels::ChangeModel model{layout, kernels::pivot_of_changes(layout, now, before, changed)};

  std::array<kernels::ClassFlags, kernels::kMostClasses> all_classes{{{flags, count}}};
  const auto classes =
      std::span(all_classes).first(kernels::choose_classes(count, changed, model.pivot));
  if (classes.size() > 1) {
    for (std::size_t i = 0; i < classes.size(); ++i) classes[i].flags = classes_[i].words();
    kernels::split_classes(model, base.data(), count, flags, classes);
  }
  const std::size_t field_bits =
      kernels::encode_fields(model, now, before, changed, symbols_.data(), fields_.data());

  out = put_value(layout, out);
  out = put_value<std::uint16_t>(model.pivot, out);
  out = put_value<std::uint8_t>(classes.size(), out);
  out = put_value(changed, out);
  for (const auto& [its_flags, members] : classes) {
    out = flag_encoder_.encode(its_flags, members, put_value<std::uint32_t>(members, out));
  }
  out = plane_.encode({symbols_.data(), changed}, {}, out);
  out = std::ranges::copy(bytes.subspan(count * layout.width), out).out;
  return std::copy_n(fields_.data(), kernels::bytes_for_bits(field_bits), out);
}

void ChangeDecoder::apply(ByteSpan encoded, MutableByteSpan bytes) {
  WireReader in(encoded, "its list of changes");
  const kernels::ChangeModel model{in.get<kernels::ElementLayout>(), in.get<std::uint16_t>()};
  const std::size_t classes = in.get<std::uint8_t>();
  const std::size_t changed = in.get<std::uint32_t>();
  in.expect(model.layout.is_valid() && model.pivot < 1U << model.layout.exponent_bits &&
                classes >= 1 && classes <= kernels::kMostClasses,
            "its header is invalid");
  const std::size_t width = model.layout.width;
  const std::size_t count = bytes.size() / width;

  const bool is_listed = find_changed(in, model, bytes, classes, changed);
  const std::byte* symbols =
      plane_.decode(in, {symbols_.data(), changed}, kernels::PlaneCoder::kFilled);
  const ByteSpan tail = in.raw(bytes.size() % width);
  const ByteSpan fields = in.rest();
  in.expect(fields.size() <= bytes.size(), "its fields are too long");
  std::copy(fields.begin(), fields.end(), fields_.data());  // For the slack.
  in.expect(kernels::apply_fields(model, symbols, {fields_.data(), fields.size()}, changed,
                                  packed_.data()),
            "its fields have the wrong length");

  if (is_listed) {
    kernels::spread_listed(packed_.data(), {positions(), changed}, width, bytes.data());
  } else {
    kernels::spread_flagged(packed_.data(), changed_.words(), count, width, bytes.data());
  }
  std::ranges::copy(tail, bytes.data() + count * width);
}

bool ChangeDecoder::find_changed(WireReader& in, const kernels::ChangeModel& model, ByteSpan base,
                                 std::size_t classes, std::size_t changed) {
  const std::size_t width = model.layout.width;
  const std::size_t count = base.size() / width;
  std::array<kernels::ClassFlags, kernels::kMostClasses> all_classes;
  for (std::size_t i = 0; i < classes; ++i) {
    const std::size_t members = in.get<std::uint32_t>();
    in.expect(classes == 1 ? members == count : members <= count, "a class has the wrong size");
    const StoredFlags stored(in, members);
    if (classes == 1 && stored.listed_ones() == changed && changed <= count / 8) {
      stored.decode_positions(positions());
      kernels::pack_listed(base.data(), {positions(), changed}, width, packed_.data());
      return true;
    }
    all_classes[i] = {classes == 1 ? changed_.words() : classes_[i].words(), members};
    stored.decode(all_classes[i].flags);
  }
  in.expect(classes == 1 ||
                kernels::join_classes(model, base.data(), count,
                                      std::span(all_classes).first(classes), changed_.words()),
            "it does not fit its base");
  in.expect(
      kernels::pack_flagged(base.data(), changed_.words(), count, width, packed_.data()) == changed,
      "its count is wrong");
  return false;
}

}  // namespace tensorcas
