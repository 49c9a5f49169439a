#include "store/write/object_encoder.h"

#include <limits>
#include "support/checksum.h"

namespace tensorcas {
namespace {

EncodeJob job_for(const PlainObject& object) {
  const auto& [address, form, bytes, elements, parent] = object;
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
  return object.parent && (object.elements.is_document() ||
                           object.parent->base_copy().slot.size == object.bytes.size());
}

/// A child's lineage, with the run as it stands before the child.
Lineage inherit(const ParentChunk& parent, Elements elements) {
  const Slot& slot = parent.location.copy.slot;
  Lineage lineage = slot.lineage.value_or(Lineage{.history = parent.address.first_word()});
  if (slot.base() == nullptr) {
    lineage.base = parent.address;
    lineage.run_bytes = slot.stored_size;
    lineage.run_length = 1;
  }
  lineage.elements = elements;
  ++lineage.generation;
  return lineage;
}

/// Judges a delta by its size. The result is nothing if the chunks have too little in common, and a
/// lineage with an empty run if they are related but the child should become a new base.
std::optional<Lineage> judge_delta(const PlainObject& object, std::uint64_t delta_size) {
  const std::uint64_t cost = delta_size + sizeof(Lineage);
  // The base's ratio stands for this chunk's, which spares encoding it twice.
  const Slot& base = object.parent->base_copy().slot;
  const std::uint64_t whole_cost = base.stored_size * object.bytes.size() / std::max(base.size, 1U);
  if (cost > whole_cost - whole_cost / 16) return std::nullopt;

  // Deltas grow as their base ages. A run's average cost is lowest if it ends when one exceeds it.
  Lineage lineage = inherit(*object.parent, object.elements);
  const bool extends_run = cost * lineage.run_length <= lineage.run_bytes &&
                           lineage.run_length < std::numeric_limits<std::uint16_t>::max();
  lineage.run_bytes = extends_run ? lineage.run_bytes + cost : 0;
  lineage.run_length = extends_run ? lineage.run_length + 1 : 0;
  return lineage;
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
    if (!is_delta[i]) return take(i, described(objects[i], result));
    const auto lineage = judge_delta(objects[i], result.encoded.bytes.size());
    if (lineage && lineage->run_length > 0) return take(i, described(objects[i], result, lineage));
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
