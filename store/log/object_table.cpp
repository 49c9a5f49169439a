#include "store/log/object_table.h"

#include <bit>

namespace tensorcas {

static_assert(sizeof(StoredCopy) == 80 && sizeof(StoredCopy::Ancestry) == 32);

StoredCopy::StoredCopy(const PackEntry& entry, const LoggedPack& in, const Ancestry* of,
                       std::uint32_t own, std::uint32_t older)
    : address(entry.address),
      pack(in),
      ancestry(of),
      number(own),
      size(entry.slot.size),
      form(entry.slot.form),
      depth(entry.slot.depth),
      codec_(entry.slot.codec),
      older_(older),
      offset_(entry.slot.offset),
      stored_size_(entry.slot.stored_size),
      checksum_(entry.slot.checksum) {}

Slot StoredCopy::slot() const {
  Slot slot{checksum_, offset_, stored_size_, size, form, codec_, {}, depth};
  if (ancestry != nullptr) {
    const auto& [base, history, run_bytes, run_length, elements, generation] = *ancestry;
    slot.lineage = {*base, history, run_bytes, run_length, elements, generation};
  }
  return slot;
}

void ObjectTable::add(LoggedPack& pack, std::span<const PackEntry> entries) {
  if (size() + entries.size() >= kEmpty) {
    throw LimitError("the store has more than four billion objects; split it into several");
  }
  pack.first_copy = static_cast<std::uint32_t>(size());
  pack.copy_count = static_cast<std::uint32_t>(entries.size());
  while (4 * (size() + entries.size()) > 3 * buckets_.size()) grow();
  for (const PackEntry& entry : entries) {
    pack.object_bytes += size_in_pack(entry.slot);
    const StoredCopy::Ancestry* ancestry = nullptr;
    if (entry.slot.lineage) {
      const auto& [base, history, run_bytes, run_length, elements, generation] =
          *entry.slot.lineage;
      const StoredCopy* known = newest(base);
      ancestry = &ancestries_.emplace_back(StoredCopy::Ancestry{
          known != nullptr ? &known->address : &unknown_bases_.emplace_back(base), history,
          run_bytes, run_length, elements, generation});
    }
    const auto number = static_cast<std::uint32_t>(size());
    const std::uint32_t before = std::exchange(buckets_[bucket_of(entry.address)], number);
    copies_.emplace_back(entry, pack, ancestry, number, before != kEmpty ? before : number);
  }
}

std::vector<const StoredCopy*> ObjectTable::copies_of(const Address& address) const {
  std::vector<const StoredCopy*> found;
  const StoredCopy* first = newest(address);
  for (const auto state : {PackStatus::State::kLive, PackStatus::State::kRetired}) {
    for (const StoredCopy* copy = first; copy != nullptr; copy = older(*copy)) {
      if (copy->pack.state == state) found.push_back(copy);
    }
  }
  return found;
}

std::optional<std::uint32_t> ObjectTable::id_of(const Address& address) const {
  std::optional<std::uint32_t> id;
  for (const StoredCopy* copy = newest(address); copy != nullptr; copy = older(*copy))
    id = copy->number;
  return id;
}

std::size_t ObjectTable::bucket_of(const Address& address) const {
  std::size_t bucket = address.first_word() * seed_ >> std::countl_zero(buckets_.size() - 1);
  while (buckets_[bucket] != kEmpty && copies_[buckets_[bucket]].address != address) {
    bucket = (bucket + 1) & (buckets_.size() - 1);
  }
  return bucket;
}

const StoredCopy* ObjectTable::newest(const Address& address) const {
  const std::uint32_t number = buckets_[bucket_of(address)];
  return number != kEmpty ? &copies_[number] : nullptr;
}

void ObjectTable::grow() {
  const std::size_t count = 2 * buckets_.size();
  buckets_ = std::vector<std::uint32_t>();
  buckets_.resize(count, kEmpty);
  for (const StoredCopy& copy : copies_) buckets_[bucket_of(copy.address)] = copy.number;
}

}  // namespace tensorcas
