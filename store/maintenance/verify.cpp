#include "store/maintenance/verify.h"

namespace tensorcas {
namespace {

const StoredCopy* first_sound(const ReplayedLog& log, const Address& address, bool must_be_whole,
                              Trust trust, PackReader& reader) {
  const std::vector<const StoredCopy*> copies = log.copies(address);
  const bool may_trust =
      trust == Trust::kAll || (trust == Trust::kOnlyCopies && copies.size() == 1);
  const StoredCopy* in_damaged_pack = nullptr;
  for (const StoredCopy* copy : copies) {
    const Address* base = copy->base();
    if (base != nullptr &&
        (must_be_whole || find_sound_base(log, *base, trust, reader) == nullptr)) {
      continue;
    }
    if (may_trust && !copy->pack.is_suspect && copy->health == Health::kUnread) return copy;
    if (!verify_copy(log, *copy, reader)) continue;
    if (copy->pack.health != Health::kDamaged) return copy;
    if (in_damaged_pack == nullptr) in_damaged_pack = copy;
  }
  return in_damaged_pack;
}

}  // namespace

const StoredCopy* find_sound_copy(const ReplayedLog& log, const Address& address, Trust trust,
                                  PackReader& reader) {
  return first_sound(log, address, /*must_be_whole=*/false, trust, reader);
}

const StoredCopy* find_sound_base(const ReplayedLog& log, const Address& address, Trust trust,
                                  PackReader& reader) {
  return first_sound(log, address, /*must_be_whole=*/true, trust, reader);
}

bool verify_copy(const ReplayedLog& log, const StoredCopy& copy, PackReader& reader) {
  if (copy.health != Health::kUnread) return copy.health == Health::kSound;
  Location location{copy.copy()};
  if (const Address* base = copy.base()) {
    const StoredCopy* whole = find_sound_base(log, *base, Trust::kNone, reader);
    if (whole == nullptr) return false;
    location.base = whole->copy();
  }
  const bool is_sound = reader.is_sound(copy.address, location);
  for (const PackId& id : reader.take_mended()) log.packs().at(id).health = Health::kDamaged;
  copy.health = is_sound ? Health::kSound : Health::kDamaged;
  return is_sound;
}

}  // namespace tensorcas
