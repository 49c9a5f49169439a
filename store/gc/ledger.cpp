#include "store/gc/ledger.h"

#include "store/reserve.h"

namespace tensorcas {

Ledger::Ledger(Backend& backend) : backend_(backend), known_last_(last_listed_record(backend)) {
  catch_up();
}

bool Ledger::catch_up() {
  bool dropped = false;
  std::vector<Pack*> added;
  while (const auto record = read_next_record(backend_, position_ + 1, known_last_)) {
    position_ = record->number;
    for (const Change& change : record->changes) {
      if (const auto status = PackStatus::after(change, position_)) {
        const auto [known, is_new] = packs_.try_emplace(status->pack.id, Pack{.added = position_});
        Pack& pack = known->second;
        if (is_new) added.push_back(&pack);
        if (!pack.is_dropped()) pack.status = *status;
        dropped = dropped || pack.is_dropped();
      } else if (const auto* set = std::get_if<SetName>(&change)) {
        names_[{set->record.name.space, set->record.name.text}] = set->record.address;
      } else {
        const Name& name = std::get<RemoveName>(change).name;
        names_.erase({name.space, name.text});
      }
    }
  }
  for (Pack* pack : added) {
    if (!pack->is_dropped()) read_table(*pack);
  }
  return dropped;
}

bool Ledger::try_commit(std::span<const Change> changes) {
  const std::uint64_t number = position_ + 1;
  bool won = false;
  with_reserve(backend_, [&] { won = try_append(backend_, number, changes); });
  catch_up();
  if (position_ < number) refuse_unreadable_record(backend_, number);
  return won;
}

std::vector<const Ledger::Object*> Ledger::copies(const Address& address) const {
  std::vector<const Object*> found;
  const auto newest = newest_.find(address);
  if (newest == newest_.end()) return found;
  for (const auto state : {PackStatus::State::kLive, PackStatus::State::kRetired}) {
    for (const Object* object = newest->second; object != nullptr; object = object->older) {
      if (object->pack.status.state == state) found.push_back(object);
    }
  }
  return found;
}

void Ledger::read_table(Pack& pack) {
  try {
    for (const PackEntry& entry : read_pack_table(backend_, pack.ref())) {
      const Object*& newest = newest_[entry.address];
      newest = &objects_.emplace_back(entry, pack, newest);
    }
    pack.has_table = true;
  } catch (const CorruptError&) {
    return;  // Its objects count as missing, which stops gc if a name needs one.
  }
}

}  // namespace tensorcas
