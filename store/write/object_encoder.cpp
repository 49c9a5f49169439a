#include "store/write/object_encoder.h"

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

/// Floats that have nothing to do with their base differ from it in half of their signs. A sample
/// shows that in far less time than encoding the delta would.
bool is_unrelated(const PlainObject& object, const ConstBuffer& base) {
  constexpr std::size_t kSamples = 512;
  const kernels::ElementLayout layout = object.elements.layout();
  const std::size_t count = object.bytes.size() / layout.width;
  if (layout.exponent_bits == 0 || count < 2 * kSamples || !base.device.is_cpu()) return false;
  // An odd step, so that the samples do not all fall in one column of a matrix.
  const std::size_t step = ((count / kSamples - 1) | 1) * layout.width;
  const auto* base_bytes = static_cast<const std::byte*>(base.data);
  std::size_t flips = 0;
  for (std::size_t at = layout.width - 1; at < kSamples * step; at += step)
    flips += std::to_integer<std::size_t>((object.bytes[at] ^ base_bytes[at]) >> 7);
  return flips > kSamples * 9 / 20 && flips < kSamples * 11 / 20;
}

}  // namespace

EncodedObject ObjectEncoder::raw(const Address& address, Form form, ByteSpan bytes) {
  return described({address, form, bytes},
                   {{Codec::kRaw, bytes}, checksum(bytes, checksum_seed(address))});
}

void ObjectEncoder::encode(std::span<const PlainObject> objects, const FetchBase& base_of,
                           const BatchCodec::Take<EncodedObject>& take) {
  std::vector<EncodeJob> jobs(objects.size());
  std::ranges::transform(objects, jobs.begin(), job_for);
  std::vector<bool> is_delta(objects.size());
  const auto usable_base = [&](std::size_t i) {
    auto base = may_be_a_delta(objects[i]) ? base_of(i) : std::nullopt;
    if (base && is_unrelated(objects[i], *base)) base.reset();
    is_delta[i] = base.has_value();
    return base;
  };
  std::vector<std::pair<std::size_t, std::optional<Lineage>>> rejected;
  codec_->encode(jobs, usable_base, [&](std::size_t i, const EncodeResult& result) {
    const auto& [address, form, bytes, elements, parent, base] = objects[i];
    EncodedObject encoded = described(objects[i], result);
    Slot& slot = encoded.entry.slot;
    if (!is_delta[i]) {
      if (parent && !base) slot.lineage = lineage_of_whole(*parent, elements);
      return take(i, encoded);
    }
    const auto lineage = slot.lineage =
        needs_base(slot.codec) ? judge_delta(*parent, *base, slot, elements) : std::nullopt;
    if (lineage && lineage->run_length > 0) {
      slot.depth = base->location.copy.slot.depth + 1;
      return take(i, encoded);
    }
    rejected.emplace_back(i, lineage);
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
