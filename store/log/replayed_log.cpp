#include "store/log/replayed_log.h"

#include <algorithm>

#include "store/backend/latency.h"
#include "store/log/log_files.h"
#include "store/log/pack_files.h"

namespace tensorcas {
namespace {

/// How many checksums of records, and how many abandoned packs, a summary remembers.
constexpr std::size_t kRemembered = 1024;

}  // namespace

ReplayedLog::ReplayedLog(Backend& backend, ReplayOptions options)
    : backend_(backend), options_(options), known_last_(last_listed_record(backend)) {
  catch_up();
}

bool ReplayedLog::catch_up() {
  while (!read_some()) {
  }
  read_new_tables();  // They come last, so that none is read for a pack that a later record drops.
  if (!std::exchange(has_dropped_, false)) return false;
  // A copy passes for damaged when its base is deleted under the reader.
  for (const StoredCopy& copy : objects_) {
    if (copy.health == Health::kDamaged) copy.health = Health::kUnread;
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

bool ReplayedLog::commit(const PrepareChanges& prepare) {
  const auto caught_up = [&] {
    catch_up();
    return CaughtUp{position_, lacks_a_fence_};
  };
  auto record = commit_record(backend_, caught_up, prepare, {.is_maintenance = true});
  if (!record) return false;
  apply({.records = {std::move(*record)}}, position_);
  lacks_a_fence_ = false;
  read_new_tables();
  return true;
}

void ReplayedLog::forget_dropped_objects() {
  std::vector<LoggedPack*> read;
  std::size_t dropped = 0;
  for (auto& [id, pack] : packs_) {
    if (pack.has_table) read.push_back(&pack);
    if (pack.is_dropped()) dropped += pack.copy_count;
  }
  if (dropped <= objects_.size() / 16) return;
  std::ranges::sort(read, {}, &LoggedPack::first_copy);  // Which copy is the newest stays the same.
  objects_ = ObjectTable();
  for (LoggedPack* pack : read) {
    pack->has_table = false;
    pack->object_bytes = pack->copy_count = 0;
  }
  unread_.insert(unread_.begin(), read.begin(), read.end());
  // A table that is gone by now, as after another gc, must not pass for one that was never read.
  auto written_off = written_off_;
  read_new_tables();
  written_off_ = std::move(written_off);
}

std::optional<PackStatus> ReplayedLog::find_pack(const PackId& id) {
  const auto found = packs_.find(id);
  return found != packs_.end() ? std::optional<PackStatus>(found->second) : std::nullopt;
}

std::optional<NameRecord> ReplayedLog::find_name(const Name& name) {
  const auto found = names_.find({name.space, name.text});
  return found != names_.end() ? std::optional(found->second.record) : std::nullopt;
}

std::vector<PackStatus> ReplayedLog::all_packs() {
  std::vector<PackStatus> all;
  all.reserve(packs_.size());
  for (const auto& [id, pack] : packs_) all.push_back(static_cast<const PackStatus&>(pack));
  std::ranges::stable_sort(all, {}, &PackStatus::added);
  return all;
}

std::vector<NameRecord> ReplayedLog::names_in_order() const {
  std::map<std::uint64_t, const NameRecord*> by_age;
  for (const auto& [key, named] : names_) by_age[named.sequence] = &named.record;
  std::vector<NameRecord> records;
  records.reserve(by_age.size());
  for (const auto& [sequence, record] : by_age) records.push_back(*record);
  return records;
}

ManifestPages ReplayedLog::manifest_of(const Address& snapshot) const {
  const auto found = manifests_.find(snapshot);
  return found != manifests_.end() ? found->second : ManifestPages();
}

void ReplayedLog::note_deleted(const Fence& fence) {
  std::erase_if(fences_, [&](const Fence& each) { return each.record == fence.record; });
}

Summary ReplayedLog::make_summary() {
  Summary summary = summarize(position_);
  summary.checksums.assign(checksums_.begin(), checksums_.end());
  summary.first_fenced = first_fenced_;
  summary.fences = fences_;
  for (const auto& [address, record] : written_off_)
    summary.written_off.push_back({address, record});

  // A dropped pack is remembered while its file exists, or repair would add it again. So are the
  // latest that were dropped as abandoned, whose writers may only have been paused.
  const auto is_abandoned = [](const PackStatus& pack) {
    return pack.is_dropped() && pack.since == pack.added;
  };
  auto abandoned = static_cast<std::size_t>(std::ranges::count_if(summary.packs, is_abandoned));
  std::erase_if(summary.packs, [&](const PackStatus& pack) {
    if (!pack.is_dropped() || (is_abandoned(pack) && abandoned-- <= kRemembered)) return false;
    return pack.ref.id.is_inline() || packs_.at(pack.ref.id).is_deleted;
  });
  return summary;
}

void ReplayedLog::set_pack(const PackStatus& status) {
  static_cast<PackStatus&>(packs_[status.ref.id]) = status;
}

void ReplayedLog::set_name(const NameRecord& record, bool keeps_place) {
  Named& named = names_[{record.name.space, record.name.text}];
  named = {record, keeps_place ? named.sequence : ++names_set_};
  ever_named_.insert(record.address);
}

void ReplayedLog::after_record(const LogRecord& record) {
  checksums_.push_back(record.checksum);
  if (checksums_.size() > kRemembered) checksums_.pop_front();
  if (position_.fences.front().record != record.number) return;
  fences_.push_back(position_.fences.front());
  if (first_fenced_ == 0) first_fenced_ = record.number;
}

void ReplayedLog::after_summary(const Summary& summary) {
  checksums_.assign(summary.checksums.begin(), summary.checksums.end());
  first_fenced_ = summary.first_fenced;
  fences_ = summary.fences;
  summarized_ = summary.number;
  lost_records_.clear();
}

bool ReplayedLog::read_some() {
  try {
    // Files that were listed at the start have had their time to show up, if one has.
    const bool has_waited = !lost_records_.empty() && position() < known_last_;
    const LogTail tail =
        read_log_after(backend_, position_, {.known_last = known_last_, .waits = !has_waited});
    apply(tail, position_);
    lacks_a_fence_ = tail.lacks_a_fence && !has_fence(backend_, position_);
    return tail.reaches_the_end;
  } catch (const CorruptError&) {
    if (!options_.skips_lost_records) throw;
    skip_lost_records();
    return false;
  }
}

void ReplayedLog::skip_lost_records() {
  const std::vector<std::uint64_t> listed = list_records(backend_);
  const auto next = std::ranges::upper_bound(listed, position());
  const std::uint64_t first = position() + 1;
  position_.record = next != listed.end() ? std::max(first, *next - 1) : first;
  checksums_.clear();
  if (!lost_records_.empty() && lost_records_.back().last + 1 == first) {
    lost_records_.back().last = position();
  } else {
    lost_records_.push_back({first, position()});
  }
}

void ReplayedLog::read_new_tables() {
  PackSet seen;
  std::erase_if(unread_, [&](const LoggedPack* pack) {
    return !options_.reads_tables || pack->is_dropped() || pack->has_table ||
           !seen.insert(pack).second;
  });
  const std::size_t step = request_concurrency(backend_);
  for (std::size_t first = 0; first < unread_.size(); first += step) {
    read_tables(std::span(unread_).subspan(first, std::min(step, unread_.size() - first)));
  }
  unread_.clear();
}

void ReplayedLog::read_tables(std::span<LoggedPack* const> packs) {
  std::vector<std::optional<std::vector<PackEntry>>> tables(packs.size());
  parallel_requests(backend_, packs.size(), [&](std::size_t i) {
    try {
      bool was_mended = false;
      tables[i] = read_pack_table(backend_, packs[i]->ref, &was_mended);
      if (was_mended) packs[i]->health = Health::kDamaged;
    } catch (const CorruptError& error) {
      packs[i]->table_problem = error.what();
    }
  });
  for (std::size_t i = 0; i < packs.size(); ++i) {
    LoggedPack& pack = *packs[i];
    pack.has_table = tables[i].has_value();
    if (!pack.has_table) {
      // A lost table may have healed any of these, and a new loss needs a new repair.
      std::erase_if(written_off_, [&](const auto& each) { return each.second < pack.added; });
      continue;
    }
    objects_.add(pack, *tables[i]);
    for (const PackEntry& entry : *tables[i]) {
      if (is_written_off(entry.address) && written_off_at(entry.address) < pack.added)
        written_off_.erase(entry.address);
    }
  }
}

}  // namespace tensorcas
