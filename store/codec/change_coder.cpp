#include "store/codec/change_coder.h"

#include <algorithm>
#include <utility>

namespace tensorcas {
namespace {

struct ChangesHeader {
  explicit ChangesHeader(WireReader& in)
      : model{in.get<kernels::ElementLayout>(), in.get<std::uint16_t>()},
        classes(in.get<std::uint8_t>()),
        changed(in.get<std::uint32_t>()) {
    in.expect(model.layout.is_valid() && model.pivot < 1U << model.layout.exponent_bits &&
                  classes >= 1 && classes <= kernels::kMostClasses,
              "its header is invalid");
  }

  /// Reads the next class, of a chunk with `count` elements.
  StoredFlags next_class(WireReader& in, std::size_t count) const {
    const std::size_t members = in.get<std::uint32_t>();
    in.expect(classes == 1 ? members == count : members <= count, "a class has the wrong size");
    return {in, members};
  }

  /// Whether these flags are a list of the changed elements' positions.
  bool is_listed_by(const StoredFlags& flags) const {
    return classes == 1 && flags.listed_ones() == changed;
  }

  kernels::ChangeModel model;
  std::size_t classes;
  std::size_t changed;
};

constexpr const char* kListOfChanges = "its list of changes";

}  // namespace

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

std::optional<ChangedElements> changed_elements(ByteSpan encoded, std::size_t size) {
  WireReader in(encoded, kListOfChanges);
  const ChangesHeader header(in);
  const std::size_t width = header.model.layout.width;
  const StoredFlags flags = header.next_class(in, size / width);
  if (!header.is_listed_by(flags) || size % width != 0) return std::nullopt;
  ChangedElements elements{width, std::vector<std::uint32_t>(header.changed)};
  flags.decode_positions(elements.positions.data());
  return elements;
}

/// The symbols and fields of a delta, which say how far each changed element moves.
class ChangeDecoder::Steps {
 public:
  Steps(const kernels::ChangeModel& model, ByteSpan symbols, ByteSpan fields)
      : model_(model), symbols_(symbols), fields_(fields) {}

  const kernels::ChangeModel& model() const { return model_; }

  /// Moves the next `count` changed elements.
  void apply(std::size_t count, std::byte* packed) {
    if (count > symbols_.size() ||
        !kernels::apply_fields(model_, symbols_.data(), fields_, bits_taken_, count, packed))
      throw CorruptError("it changes more elements than it has values for");
    symbols_ = symbols_.subspan(count);
  }

  bool are_used_up() const {
    return symbols_.empty() && kernels::bytes_for_bits(bits_taken_) == fields_.size();
  }

 private:
  kernels::ChangeModel model_;
  ByteSpan symbols_;
  ByteSpan fields_;
  std::size_t bits_taken_ = 0;
};

void ChangeDecoder::apply(ByteSpan encoded, MutableByteSpan bytes) {
  WireReader in(encoded, kListOfChanges);
  const ChangesHeader header(in);
  const std::size_t width = header.model.layout.width;
  const std::size_t count = bytes.size() / width;
  in.expect(header.changed <= count, "its count is wrong");

  std::array<kernels::ClassFlags, kernels::kMostClasses> classes;
  bool is_listed = false;
  for (std::size_t i = 0; i < header.classes; ++i) {
    const StoredFlags stored = header.next_class(in, count);
    classes[i] = {classes_[i].words(), stored.count()};
    is_listed = header.is_listed_by(stored) && header.changed <= count / 8;
    is_listed ? stored.decode_positions(positions()) : stored.decode(classes[i].flags);
  }
  const std::byte* symbols =
      plane_.decode(in, {symbols_.data(), header.changed}, kernels::PlaneCoder::kFilled);
  const ByteSpan tail = in.raw(bytes.size() % width);
  const ByteSpan fields = in.rest();
  in.expect(fields.size() <= bytes.size(), "its fields are too long");
  std::copy(fields.begin(), fields.end(), fields_.data());  // For the slack.

  Steps steps(header.model, {symbols, header.changed}, {fields_.data(), fields.size()});
  if (is_listed) {
    apply_listed(steps, header.changed, bytes.data());
  } else {
    apply_flagged(steps, std::span(classes).first(header.classes), count, bytes.data());
  }
  in.expect(steps.are_used_up(), "it has values for more elements than it changes");
  std::ranges::copy(tail, bytes.data() + count * width);
}

void ChangeDecoder::apply_listed(Steps& steps, std::size_t changed, std::byte* elements) {
  constexpr std::size_t kAtATime = 256;  // Each may have a cache line of its own.
  static_assert(kAtATime * sizeof(std::uint64_t) <= kBlockSize);
  const std::size_t width = steps.model().layout.width;
  for (std::size_t first = 0; first < changed; first += kAtATime) {
    const std::span some(positions() + first, std::min(kAtATime, changed - first));
    kernels::pack_listed(elements, some, width, packed_.data());
    steps.apply(some.size(), packed_.data());
    kernels::spread_listed(packed_.data(), some, width, elements);
  }
}

void ChangeDecoder::apply_flagged(Steps& steps, std::span<const kernels::ClassFlags> classes,
                                  std::size_t count, std::byte* elements) {
  const std::size_t width = steps.model().layout.width;
  std::array<std::uint64_t, kernels::flag_words(kBlockSize)> joined;
  kernels::ClassPositions taken{};
  for (std::size_t first = 0; first < count; first += kBlockSize / width) {
    const std::size_t size = std::min(kBlockSize / width, count - first);
    std::byte* block = elements + first * width;
    const std::uint64_t* flags = joined.data();
    if (classes.size() == 1) {
      flags = classes[0].flags + kernels::flag_words(first);
      taken[0] += size;
    } else {
      kernels::join_classes(steps.model(), block, size, classes, taken, joined.data());
    }
    steps.apply(kernels::pack_flagged(block, flags, size, width, packed_.data()), packed_.data());
    kernels::spread_flagged(packed_.data(), flags, size, width, block);
  }
  for (std::size_t i = 0; i < classes.size(); ++i) {
    if (taken[i] != classes[i].count) throw CorruptError("it does not fit its base");
  }
}

}  // namespace tensorcas
