#include "store/write/gpu_results.h"

#include "kernels/cpu/blake3.h"
#include "store/codec/gpu_encoder.h"
#include "support/checksum.h"

namespace tensorcas {
namespace {

std::optional<ParentChunk> find_among_ancestors(const ParentChunk& parent, const Address& address) {
  for (std::size_t i = 0; i <= parent.location.bases.size(); ++i) {
    if (parent.location.address_at(i, parent.address) == address) return parent.ancestor(i);
  }
  return std::nullopt;
}

/// Whether the chunk was stored whole because that base was a poor one. See judge_fresh_start().
bool gave_up_base(const ParentChunk& chunk, const Address& base) {
  const std::optional<Lineage>& lineage = chunk.location.copy.slot.lineage;
  return lineage && lineage->base == base && lineage->history == chunk.address.first_word();
}

}  // namespace

std::optional<EncodedObject> GpuResults::accept(const StagedChunk& chunk, const PlainObject& object,
                                                std::uint32_t most_depth, int worker) {
  const GpuEncoding& encoding = *chunk.encoding;
  Slot slot{.checksum = encoding.checksum,
            .stored_size = static_cast<std::uint32_t>(chunk.bytes.size()),
            .size = static_cast<std::uint32_t>(chunk.source->bytes.size()),
            .codec = encoding.codec};
  if (!encoding.base) {
    if (object.base && !encoding.starts_run) return std::nullopt;
    if (object.parent) slot.lineage = lineage_of_whole(*object.parent, object.elements);
    return EncodedObject{{object.address, slot}, chunk.bytes};
  }

  if (!object.base || object.elements.is_document()) return std::nullopt;
  const auto base = find_among_ancestors(*object.parent, *encoding.base);
  if (!base && gave_up_base(*object.parent, *encoding.base)) forget_bases(device_of(chunk));
  if (!base || base->location.copy.slot.depth >= most_depth) return std::nullopt;
  slot.lineage = judge_delta(*object.parent, *base, slot, object.elements);
  if (!slot.lineage || slot.lineage->run_length == 0) return std::nullopt;
  // Only the host has the parent's bytes, which tell whether the base has become a poor one.
  if (has_stopped_growing(*object.parent, *base, slot)) return std::nullopt;
  slot.depth = base->location.copy.slot.depth + 1;
  if (deduplicator_.is_due(*base) &&
      !deduplicator_.is_sound(base->address, base->location, worker)) {
    refuse_lost_base(chunk);
  }
  deduplicator_.reuse_base(*base);
  return EncodedObject{{object.address, slot}, chunk.bytes};
}

ByteSpan GpuResults::decode(const StagedChunk& chunk, std::size_t offset, int worker) {
  std::unique_ptr<Worker>& own = workers_[worker];
  if (!own) own = std::make_unique<Worker>();
  const GpuEncoding& encoding = *chunk.encoding;
  const ByteSpan base = encoding.base ? read_base(chunk, worker) : ByteSpan();
  const auto bytes = unless_damaged([&] {
    return own->decoder.decode({encoding.codec, chunk.bytes}, chunk.source->bytes.size(), base,
                               own->memory.data() + offset);
  });
  if (!bytes || checksum(*bytes, checksum_seed(*chunk.address)) != encoding.checksum) {
    refuse_wrong_result(chunk);
  }
  return *bytes;
}

bool GpuResults::must_verify(const StagedChunk& chunk) const {
  return chunk.encoding->is_sample || is_codec_distrusted(device_of(chunk));
}

void GpuResults::verify(const StagedChunk& chunk, int worker) {
  if (kernels::blake3(decode(chunk, 0, worker)) != chunk.address) refuse_wrong_result(chunk);
}

ByteSpan GpuResults::read_base(const StagedChunk& chunk, int worker) {
  const Address& address = *chunk.encoding->base;
  const std::optional<Location> location = deduplicator_.find(address);
  const auto bytes =
      location ? deduplicator_.read_base({address, *location}, worker) : std::nullopt;
  if (!bytes) refuse_lost_base(chunk);
  return *bytes;
}

void GpuResults::refuse_lost_base(const StagedChunk& chunk) const {
  forget_bases(device_of(chunk));
  throw ConflictError(device_of(chunk).str() +
                      " took differences from chunks that are not in the store, because an earlier "
                      "save failed or a pack is damaged; save it again");
}

void GpuResults::refuse_wrong_result(const StagedChunk& chunk) const {
  distrust_codec(device_of(chunk));
  throw ConflictError(device_of(chunk).str() +
                      " encoded a chunk wrongly, so nothing was saved; save it again, which leaves "
                      "encoding to the host, and test this GPU with 'tensorcas doctor'");
}

}  // namespace tensorcas
