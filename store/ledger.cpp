#include "store/ledger.h"

#include <algorithm>

#include "store/backends/distance.h"
#include "store/format/reserve.h"
#include "store/repository.h"
#include "store/save/pack_writer.h"
#include "support/text.h"

namespace tensorcas {

Ledger::Ledger(Backend& backend, AtLoss at_loss)
    : backend_(backend), at_loss_(at_loss), known_last_(last_listed_record(backend)) {
  catch_up();
}

bool Ledger::catch_up() {
  bool dropped = false;
  std::vector<Pack*> added;
  for (auto records = next_records(); !records.empty(); records = next_records()) {
    for (const LogRecord& record : records) {
      position_ = record.number;
      const bool may_amend = record.sets_one_name();
      for (const Change& change : record.changes) {
        dropped = apply(change, may_amend, added) || dropped;
      }
    }
  }
  std::erase_if(added, [](const Pack* pack) { return pack->is_dropped(); });
  const std::size_t step = lanes_of(backend_);
  for (std::size_t first = 0; first < added.size(); first += step) {
    read_tables(std::span(added).subspan(first, std::min(step, added.size() - first)));
  }
  if (!dropped) return false;
  // A copy passes for damaged when its base is deleted under the reader.
  for (const Object& object : objects_) {
    if (object.health == Health::kDamaged) object.health = Health::kUnread;
  }
  return true;
}

bool Ledger::catch_up_on_missing_packs() {
  if (catch_up()) return true;
  const auto is_newly_missing = [&](const auto& each) {
    const auto& [id, pack] = each;
    return !pack.is_dropped() && !pack.is_suspect && !backend_.open(pack_file(id));
  };
  return backend_.lag().count() > 0 && std::ranges::any_of(packs_, is_newly_missing) &&
         eventually(backend_.lag(), [&] { return catch_up(); });
}

void Ledger::commit(const std::function<std::vector<Change>()>& prepare) {
  for (bool won = false; !won;) {
    const std::vector<Change> changes = prepare();
    if (changes.empty()) return;
    const std::uint64_t number = position_ + 1;
    with_reserve(backend_, [&] { won = try_append(backend_, number, changes); });
    catch_up();
    if (position_ < number) refuse_unreadable_record(backend_, number);
  }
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

std::vector<LogRecord> Ledger::next_records() {
  constexpr std::size_t kMostLostRecords = 100'000;
  try {
    // Those that were listed at the start have had their time, if one has.
    const bool has_waited = !lost_records_.empty() && position_ < known_last_;
    return read_next_records(backend_, position_ + 1, known_last_,
                             has_waited ? std::chrono::milliseconds() : backend_.lag());
  } catch (const CorruptError&) {
    if (at_loss_ == AtLoss::kThrow) throw;
    if (lost_records_.size() < kMostLostRecords)
      return {LogRecord{lost_records_.emplace_back(position_ + 1)}};
  }
  throw CorruptError("the store " + quote(backend_.location()) + " lacks too many records before " +
                     log_file(known_last_) +
                     "; restore its log, or remove that file if it is stray");
}

bool Ledger::apply(const Change& change, bool may_amend, std::vector<Pack*>& added) {
  if (const auto status = PackStatus::after(change, position_)) {
    const auto [known, is_new] = packs_.try_emplace(status->pack.id, Pack{.added = position_});
    Pack& pack = known->second;
    if (is_new) added.push_back(&pack);
    if (!pack.is_dropped()) pack.status = *status;
    return pack.is_dropped();
  }
  if (const auto* set = std::get_if<SetName>(&change)) {
    const auto [named, is_new] =
        names_.try_emplace({set->record.name.space, set->record.name.text});
    auto& [record, sequence] = named->second;
    if (is_new || !may_amend || record.saved_at_ns != set->record.saved_at_ns)
      sequence = ++names_set_;
    record = set->record;
    ever_named_.insert(set->record.address);
  } else if (const auto* remove = std::get_if<RemoveName>(&change)) {
    names_.erase({remove->name.space, remove->name.text});
  } else if (const auto* suspect = std::get_if<SuspectPack>(&change)) {
    if (packs_.contains(suspect->pack)) packs_[suspect->pack].is_suspect = true;
  } else if (const auto* write_off = std::get_if<WriteOff>(&change)) {
    written_off_[write_off->address] = position_;
  }
  return false;
}

void Ledger::read_tables(std::span<Pack* const> packs) {
  std::vector<std::vector<PackEntry>> tables(packs.size());
  in_lanes(backend_, packs.size(), [&](std::size_t i) {
    try {
      tables[i] = read_pack_table(backend_, packs[i]->ref());
      packs[i]->has_table = true;
    } catch (const CorruptError& error) {
      packs[i]->table_problem = error.what();  // Its objects count as missing.
    }
  });
  for (std::size_t i = 0; i < packs.size(); ++i) add_objects(*packs[i], tables[i]);
}

void Ledger::add_objects(Pack& pack, std::span<const PackEntry> table) {
  for (const PackEntry& entry : table) {
    const Object*& newest = newest_[entry.address];
    newest = &objects_.emplace_back(entry, pack, newest);
    if (is_written_off(entry.address) && written_off_at(entry.address) < pack.added)
      written_off_.erase(entry.address);
  }
  // A lost table may have healed any of these, and a new loss needs a new repair.
  if (!pack.has_table)
    std::erase_if(written_off_, [&](const auto& each) { return each.second < pack.added; });
}

std::vector<PackRef> add_copies(Ledger& ledger, const Repository& repository,
                                const std::function<void(PackWriter&)>& fill) {
  // It reads nothing that it could not do without, so it holds no gc back.
  Marker marker(*repository.backend, UINT64_MAX);
  PackWriter writer(*repository.backend, marker, repository.write_buffer_size());
  fill(writer);
  std::vector<PackRef> packs = writer.finish();
  writer.offer();
  ledger.commit([&] { return for_unknown<AddPack>(packs, ledger); });
  writer.accepted();
  return packs;
}

}  // namespace tensorcas
