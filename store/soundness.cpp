#include "store/soundness.h"

namespace tensorcas {
namespace {

using Health = Ledger::Health;

const Ledger::Object* first_sound(const Ledger& ledger, const Address& address, bool must_be_whole,
                                  Trust trust, PackReader& reader) {
  const std::vector<const Ledger::Object*> copies = ledger.copies(address);
  const bool may_trust =
      trust == Trust::kAll || (trust == Trust::kOnlyCopies && copies.size() == 1);
  for (const Ledger::Object* copy : copies) {
    const Address* base = copy->slot.base();
    if (base != nullptr && (must_be_whole || sound_base(ledger, *base, trust, reader) == nullptr)) {
      continue;
    }
    if (may_trust && !copy->pack.is_suspect && copy->health == Health::kUnread) return copy;
    if (examine(ledger, *copy, reader)) return copy;
  }
  return nullptr;
}

}  // namespace

const Ledger::Object* sound_copy(const Ledger& ledger, const Address& address, Trust trust,
                                 PackReader& reader) {
  return first_sound(ledger, address, /*must_be_whole=*/false, trust, reader);
}

const Ledger::Object* sound_base(const Ledger& ledger, const Address& address, Trust trust,
                                 PackReader& reader) {
  return first_sound(ledger, address, /*must_be_whole=*/true, trust, reader);
}

bool examine(const Ledger& ledger, const Ledger::Object& copy, PackReader& reader) {
  if (copy.health != Health::kUnread) return copy.health == Health::kSound;
  Source source{copy.copy()};
  if (const Address* base = copy.slot.base()) {
    const Ledger::Object* whole = sound_base(ledger, *base, Trust::kNone, reader);
    if (whole == nullptr) return false;
    source.base = whole->copy();
  }
  const bool is_sound = reader.is_sound(copy.address, source);
  copy.health = is_sound ? Health::kSound : Health::kDamaged;
  return is_sound;
}

}  // namespace tensorcas
