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
    const auto base = may_be_a_delta(objects[i]) ? base_of(i) : std::nullopt;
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
