#include "store/log/replayed_log.h"

#include <algorithm>

#include "store/backend/latency.h"
#include "store/log/log_files.h"
#include "store/log/pack_files.h"
#include "support/text.h"

namespace tensorcas {

ReplayedLog::ReplayedLog(Backend& backend, AtLoss at_loss)
    : backend_(backend), at_loss_(at_loss), known_last_(last_listed_record(backend)) {
  catch_up();
}

bool ReplayedLog::catch_up() {
  for (auto records = next_records(); !records.empty(); records = next_records()) {
    for (const LogRecord& record : records) {
      apply(record);
      position_ = record.number;
    }
  }
  // Tables come last, so that none is read for a pack that a later record drops.
  PackSet seen;
  std::erase_if(unread_, [&](const Pack* pack) {
    return pack->is_dropped() || pack->has_table || !seen.insert(pack).second;
  });
  const std::size_t step = request_concurrency(backend_);
  for (std::size_t first = 0; first < unread_.size(); first += step) {
    read_tables(std::span(unread_).subspan(first, std::min(step, unread_.size() - first)));
  }
  unread_.clear();
  if (!std::exchange(has_dropped_, false)) return false;
  // A copy passes for damaged when its base is deleted under the reader.
  for (const Object& object : objects_) {
    if (object.health == Health::kDamaged) object.health = Health::kUnread;
  }
  return true;
}

bool ReplayedLog::catch_up_on_missing_packs() {
  if (catch_up()) return true;
  const auto is_newly_missing = [&](const auto& each) {
    const auto& [id, pack] = each;
    return !pack.is_dropped() && !pack.is_suspect && !backend_.open(pack_file(id));
  };
  return backend_.lag().count() > 0 && std::ranges::any_of(packs_, is_newly_missing) &&
         eventually(backend_.lag(), [&] { return catch_up(); });
}

void ReplayedLog::commit(const PrepareChanges& prepare) {
  const auto last_record = [&] {
    catch_up();
    return position_;
  };
  if (commit_record(backend_, last_record, prepare, /*is_maintenance=*/true)) catch_up();
}

std::optional<PackStatus> ReplayedLog::find_pack(const PackId& id) {
  const auto found = packs_.find(id);
  return found != packs_.end() ? std::optional<PackStatus>(found->second) : std::nullopt;
}

std::optional<NameRecord> ReplayedLog::find_name(const Name& name) {
  const auto found = names_.find({name.space, name.text});
  return found != names_.end() ? std::optional(found->second.record) : std::nullopt;
}

std::vector<const ReplayedLog::Object*> ReplayedLog::copies(const Address& address) const {
  std::vector<const Object*> found;
  const auto newest = newest_.find(address);
  if (newest == newest_.end()) return found;
  for (const auto state : {PackStatus::State::kLive, PackStatus::State::kRetired}) {
    for (const Object* object = newest->second; object != nullptr; object = object->older) {
      if (object->pack.state == state) found.push_back(object);
    }
  }
  return found;
}

std::vector<LogRecord> ReplayedLog::next_records() {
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

void ReplayedLog::set_pack(const PackStatus& status) {
  static_cast<PackStatus&>(packs_[status.ref.id]) = status;
}

void ReplayedLog::set_name(const NameRecord& record, bool keeps_place) {
  Named& named = names_[{record.name.space, record.name.text}];
  named = {record, keeps_place ? named.sequence : ++names_set_};
  ever_named_.insert(record.address);
}

void ReplayedLog::read_tables(std::span<Pack* const> packs) {
  std::vector<std::optional<std::vector<PackEntry>>> tables(packs.size());
  parallel_requests(backend_, packs.size(), [&](std::size_t i) {
    try {
      tables[i] = read_pack_table(backend_, packs[i]->ref);
    } catch (const CorruptError& error) {
      packs[i]->table_problem = error.what();
    }
  });
  for (std::size_t i = 0; i < packs.size(); ++i) {
    Pack& pack = *packs[i];
    pack.has_table = tables[i].has_value();
    if (!pack.has_table) {
      // A lost table may have healed any of these, and a new loss needs a new repair.
      std::erase_if(written_off_, [&](const auto& each) { return each.second < pack.added; });
      continue;
    }
    for (const PackEntry& entry : *tables[i]) {
      const Object*& newest = newest_[entry.address];
      newest = &objects_.emplace_back(entry, pack, newest);
      if (is_written_off(entry.address) && written_off_at(entry.address) < pack.added)
        written_off_.erase(entry.address);
    }
  }
}

}  // namespace tensorcas
