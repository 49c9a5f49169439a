#include "store/maintenance/verify.h"

namespace tensorcas {
namespace {

/// It remembers what it has found, or two copies of each link of a chain would double the work at
/// each.
class SoundCopySearch {
 public:
  SoundCopySearch(const ReplayedLog& log, Trust trust, PackReader& reader)
      : log_(log), trust_(trust), reader_(reader) {}

  const StoredCopy* first_sound(const Address& address, int below_depth) {
    const std::vector<const StoredCopy*> copies = log_.copies(address);
    const bool may_trust =
        trust_ == Trust::kAll || (trust_ == Trust::kOnlyCopies && copies.size() == 1);
    const StoredCopy* in_damaged_pack = nullptr;
    for (const StoredCopy* copy : copies) {
      if (copy->depth >= below_depth ||
          (copy->depth > 0 && base(*copy->base(), copy->depth) == nullptr))
        continue;
      if (may_trust && !copy->pack.is_suspect && copy->health == Health::kUnread) return copy;
      if (!verify_copy(log_, *copy, reader_)) continue;
      if (copy->pack.health != Health::kDamaged) return copy;
      if (in_damaged_pack == nullptr) in_damaged_pack = copy;
    }
    return in_damaged_pack;
  }

  const StoredCopy* base(const Address& address, int below_depth) {
    const auto [known, is_new] = bases_.try_emplace({address, below_depth});
    if (is_new) known->second = first_sound(address, below_depth);
    return known->second;
  }

 private:
  const ReplayedLog& log_;
  Trust trust_;
  PackReader& reader_;
  std::map<std::pair<Address, int>, const StoredCopy*> bases_;
};

}  // namespace

const StoredCopy* find_sound_copy(const ReplayedLog& log, const Address& address, Trust trust,
                                  PackReader& reader, int below_depth) {
  return SoundCopySearch(log, trust, reader).first_sound(address, below_depth);
}

std::optional<Location> find_sound_base(const ReplayedLog& log, const Slot& delta,
                                        PackReader& reader) {
  SoundCopySearch search(log, Trust::kNone, reader);
  const StoredCopy* link = search.base(*delta.base(), delta.depth);
  if (link == nullptr) return std::nullopt;
  Location location{link->copy()};
  while (link->depth > 0) {
    link = search.base(*link->base(), link->depth);
    location.bases.push_back(link->copy());
  }
  return location;
}

std::vector<const StoredCopy*> copies_with_bases(const ReplayedLog& log, const Address& address) {
  std::vector<const StoredCopy*> copies = log.copies(address);
  std::set<Address> seen = {address};
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const Address* base = copies[i]->base();
    if (base != nullptr && seen.insert(*base).second)
      std::ranges::copy(log.copies(*base), std::back_inserter(copies));
  }
  return copies;
}

bool verify_copy(const ReplayedLog& log, const StoredCopy& copy, PackReader& reader) {
  if (copy.health != Health::kUnread) return copy.health == Health::kSound;
  Location location{copy.copy()};
  if (copy.depth > 0) {
    const std::optional<Location> base = find_sound_base(log, copy.slot(), reader);
    if (!base) return false;
    location = base->under(copy.copy());
  }
  const bool is_sound = reader.is_sound(copy.address, location);
  for (const PackId& id : reader.take_mended()) log.packs().at(id).health = Health::kDamaged;
  copy.health = is_sound ? Health::kSound : Health::kDamaged;
  return is_sound;
}

}  // namespace tensorcas
