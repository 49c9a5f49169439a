#include "store/write/object_encoder.h"

#include <bit>
#include <cstring>

#include "store/write/sign_sample.h"
#include "support/checksum.h"

namespace tensorcas {
namespace {

EncodeJob job_for(const PlainObject& object) {
  const auto& [address, form, bytes, elements, parent, base] = object;
  return {{bytes.data(), bytes.size()}, elements, checksum_seed(address)};
}

EncodedObject described(const PlainObject& object, const EncodeResult& result,
                        const std::optional<Lineage>& lineage = {}) {
  return {{object.address,
           {.checksum = result.checksum,
            .stored_size = static_cast<std::uint32_t>(result.encoded.bytes.size()),
            .size = static_cast<std::uint32_t>(object.bytes.size()),
            .form = object.form,
            .codec = result.encoded.codec,
            .lineage = lineage}},
          result.encoded.bytes};
}

bool may_be_a_delta(const PlainObject& object) {
  return object.base && (object.elements.is_document() ||
                         object.base->location.copy.slot.size == object.bytes.size());
}

/// The mean length in bits of the elements' differences from another chunk's, in a sample.
double distance_between(const PlainObject& object, const ConstBuffer& other) {
  const std::size_t width = object.elements.width;
  const std::size_t count = object.bytes.size() / width;
  const std::size_t step = count / 256 | 1;
  std::size_t bits = 0;
  std::size_t samples = 0;
  for (std::size_t i = 0; i < count; i += step, ++samples) {
    std::uint64_t ours = 0;
    std::uint64_t theirs = 0;
    std::memcpy(&ours, &object.bytes[i * width], width);
    std::memcpy(&theirs, static_cast<const std::byte*>(other.data) + i * width, width);
    bits += std::bit_width(std::max(ours, theirs) - std::min(ours, theirs));
  }
  return static_cast<double>(bits) / static_cast<double>(samples);
}

/// The lineage of a whole copy, if that would be a much better base for later saves than the one
/// that this delta rests on. Reading the parent may overwrite `base`.
std::optional<Lineage> fresh_start(const PlainObject& object, const Slot& delta,
                                   const ConstBuffer& base,
                                   const std::function<std::optional<ConstBuffer>()>& read_parent) {
  if (!base.device.is_cpu() || !has_stopped_growing(*object.parent, *object.base, delta))
    return std::nullopt;
  const double from_base = distance_between(object, base);
  const std::optional<ConstBuffer> parent = read_parent();
  if (!parent || parent->size != object.bytes.size()) return std::nullopt;
  return judge_fresh_start(object.address, *object.base, delta,
                           from_base - distance_between(object, *parent));
}

}  // namespace

EncodedObject ObjectEncoder::raw(const Address& address, Form form, ByteSpan bytes) {
  return described({address, form, bytes},
                   {{Codec::kRaw, bytes}, checksum(bytes, checksum_seed(address))});
}

void ObjectEncoder::encode(std::span<const PlainObject> objects, const FetchBase& base_of,
                           const BatchCodec::Take<EncodedObject>& take,
                           const FetchBase& parent_of) {
  std::vector<EncodeJob> jobs(objects.size());
  std::ranges::transform(objects, jobs.begin(), job_for);
  std::vector<std::optional<ConstBuffer>> bases(objects.size());
  const auto usable_base = [&](std::size_t i) {
    auto base = may_be_a_delta(objects[i]) ? base_of(i) : std::nullopt;
    if (base && is_unrelated(objects[i], *base)) base.reset();
    return bases[i] = base;
  };
  std::vector<std::pair<std::size_t, std::optional<Lineage>>> rejected;
  const auto reject = [&](std::size_t i, const std::optional<Lineage>& lineage) {
    rejected.emplace_back(i, lineage);
  };
  codec_->encode(jobs, usable_base, [&](std::size_t i, const EncodeResult& result) {
    const auto& [address, form, bytes, elements, parent, base] = objects[i];
    EncodedObject encoded = described(objects[i], result);
    Slot& slot = encoded.entry.slot;
    if (!bases[i]) {
      if (parent && !base) slot.lineage = lineage_of_whole(*parent, elements);
      return take(i, encoded);
    }
    const auto lineage = slot.lineage =
        needs_base(slot.codec) ? judge_delta(*parent, *base, slot, elements) : std::nullopt;
    if (!lineage || lineage->run_length == 0) return reject(i, lineage);
    // The CPU's codec gives each result before it asks for the next base.
    const auto read_parent = [&] { return parent_of ? parent_of(i) : std::nullopt; };
    if (const auto fresh = fresh_start(objects[i], slot, *bases[i], read_parent))
      return reject(i, fresh);
    slot.depth = base->location.copy.slot.depth + 1;
    take(i, encoded);
  });

  // Those whose delta does not pay are encoded again, whole.
  jobs.clear();
  for (const auto& [i, lineage] : rejected) jobs.push_back(job_for(objects[i]));
  const auto no_base = [](std::size_t /*job*/) { return std::optional<ConstBuffer>(); };
  codec_->encode(jobs, no_base, [&](std::size_t job, const EncodeResult& result) {
    const auto& [i, lineage] = rejected[job];
    take(i, described(objects[i], result, lineage));
  });
}

}  // namespace tensorcas
