#include "store/write/base_reader.h"

#include "support/checksum.h"

namespace tensorcas {

void BaseReader::begin(bool keeps, std::uint32_t most_depth) {
  keeps_ = keeps;
  most_depth_ = most_depth;
  if (keeps_) store_.kept_bases.get().begin_save();
}

void BaseReader::end() {
  if (std::exchange(keeps_, false)) store_.kept_bases.get().end_save();
}

std::optional<ConstBuffer> BaseReader::read(const ParentChunk& chunk, int worker) {
  auto& [copy, address, bytes] = workers_[worker];
  address = chunk.address;
  bytes = copy_kept(chunk, copy);
  if (!bytes) {
    unless_unreadable(
        [&] { return prefetcher_.before_reading(chunk.location.whole().pack), true; });
    bytes = deduplicator_.read_base(chunk, worker);
  }
  return bytes ? std::optional(ConstBuffer{bytes->data(), bytes->size()}) : std::nullopt;
}

std::optional<ByteSpan> BaseReader::copy_kept(const ParentChunk& chunk, Bytes& copy) {
  if (!keeps_ || deduplicator_.is_due(chunk)) return std::nullopt;
  const Slot& slot = chunk.location.copy.slot;
  copy.resize(slot.size);
  const bool is_kept = store_.kept_bases.get().copy_out(chunk.address, copy) &&
                       checksum(copy, checksum_seed(chunk.address)) == slot.checksum;
  return is_kept ? std::optional<ByteSpan>(copy) : std::nullopt;
}

void BaseReader::keep_next(const PlainObject& object, const Slot& slot, int worker) {
  Worker& own = workers_[worker];
  // The worker's next lookup may scrub, and so overwrite what it has read.
  const std::optional<ByteSpan> last_read = std::exchange(own.last_read, {});
  if (!keeps_ || !object.parent) return;
  KeptBases& kept = store_.kept_bases.get();
  const Address& replaced = (object.base ? object.base : object.parent)->address;
  const Copy copy{.slot = slot};
  const ParentChunk written{object.address,
                            slot.depth > 0 ? object.base->location.under(copy) : Location{copy}};
  const auto next =
      slot.lineage ? choose_base(written, object.elements, most_depth_) : std::nullopt;
  if (next && next->address == object.address) {
    kept.keep(object.address, object.bytes, replaced, store_.staging_blocks.get());
  } else if (next && next->address == replaced && last_read && own.last_address == replaced) {
    kept.keep(replaced, *last_read, replaced, store_.staging_blocks.get());
  } else {
    kept.forget(replaced);
  }
}

}  // namespace tensorcas
