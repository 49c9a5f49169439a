// gc in rounds: write better copies of what is worth moving, as far as the disk has room, then let
// the sweeper find that the old ones are not needed.
#include <algorithm>
#include <mutex>
#include <set>

#include "store/backend/reserve.h"
#include "store/format/parity.h"
#include "store/index/indexed_log.h"
#include "store/maintenance/add_copies.h"
#include "store/maintenance/maintenance.h"
#include "store/maintenance/recoding.h"
#include "store/maintenance/repacking.h"
#include "store/maintenance/sweeper.h"

namespace tensorcas {
namespace {

class Collector {
 public:
  Collector(const StoreContext& store, const GcOptions& options)
      : store_(store),
        backend_(*store.backend),
        pool_(backend_, store.options.threads, options.hooks),
        sweeper_(backend_, pool_, options.grace),
        leftovers_(sweeper_.find_leftovers()),
        began_at_(sweeper_.log().position()) {
    sweeper_.spare(packs_needed_by(leftovers_.unexplained, backend_, sweeper_.log()));
    sweeper_.select();
    // Old packs get their parity over several runs, so that none has to write a large store anew.
    for (const PackUse& use : pack_uses()) old_bytes_ += use.kept_bytes / 8;
  }

  GcResult run() {
    sweeper_.remove(leftovers_);
    sweeper_.sweep();
    for (bool wrote = true, has_released = false; wrote;) {
      wrote = recode_some();
      wrote = repack_some() || wrote;
      // On a full disk, a few kilobytes that are still needed can keep a large pack from going.
      if (!wrote && deferred_waste() > 0 && !std::exchange(has_released, true) &&
          release_reserve(backend_)) {
        proven_limit_ = std::max(proven_limit_, 3 * kReserveFileSize);
        wrote = true;
      }
    }
    sweeper_.compact_log();
    restore_reserve(backend_);

    GcResult result = result_for(sweeper_.deleted_bytes(), sweeper_.deleted_packs());
    result.deferred_bytes = retired_bytes() + deferred_waste();
    return result;
  }

  /// As if the disk had room.
  GcResult estimate() {
    const std::vector<ChunkHistory> histories = histories_to_recode(plan());
    std::mutex mutex;
    std::map<const LoggedPack*, std::uint64_t> superseded;
    recode_all(histories, [&](const Recoding& recoding) {
      const std::lock_guard lock(mutex);
      for (const auto& [entry, bytes] : recoding.copies) written_bytes_ += size_in_pack(entry.slot);
      for (const auto* copy : recoding.superseded)
        superseded[&copy->pack] += size_in_pack(copy->slot());
    });

    std::vector<const LoggedPack*> garbage;
    for (const auto& [id, pack] : sweeper_.log().packs()) {
      if (sweeper_.is_garbage(pack)) garbage.push_back(&pack);
    }
    std::vector<PackUse> uses = pack_uses();
    for (PackUse& use : uses) use.kept_bytes -= std::min(use.kept_bytes, superseded[use.pack]);
    for (const PackUse& use : worth_repacking(uses, began_at_, old_bytes_)) {
      garbage.push_back(use.pack);
      written_bytes_ += use.kept_bytes;
    }
    if (written_bytes_ > 0)
      written_bytes_ = size_with_twin({{}, pack_size_for(written_bytes_ + kPackTrailerSize)});

    std::uint64_t bytes = 0;
    std::uint64_t deferred = 0;
    std::uint64_t packs = leftovers_.packs.size();
    const std::uint64_t horizon = sweeper_.horizon();
    for (const LoggedPack* pack : garbage) {
      const bool in_use = horizon < (pack->is_retired() ? pack->since : began_at_ + 1);
      (in_use ? deferred : bytes) += size_with_twin(pack->ref);
      packs += in_use ? 0 : 1;
    }
    for (const PackRef& pack : leftovers_.packs) bytes += size_with_twin(pack);
    for (const auto& [name, size] : leftovers_.files) bytes += size;
    GcResult result = result_for(bytes, packs);
    result.deferred_bytes = deferred;
    return result;
  }

 private:
  const GcPlan& plan() const { return sweeper_.plan(); }

  GcResult result_for(std::uint64_t deleted_bytes, std::uint64_t deleted_packs) {
    GcResult result{
        .freed_bytes = deleted_bytes - std::min(deleted_bytes, written_bytes_),
        .written_bytes = written_bytes_,
        .removed_packs = deleted_packs,
    };
    for (const PackRef& pack : leftovers_.unexplained) result.unknown_bytes += size_with_twin(pack);
    for (const auto& [id, pack] : sweeper_.log().packs()) {
      if (pack.is_live() && !pack.has_table) result.unknown_bytes += size_with_twin(pack.ref);
    }
    return result;
  }

  /// Leaves what others have added since the start to a later gc, so that this one ends.
  std::vector<PackUse> pack_uses() {
    std::vector<PackUse> uses;
    for (const auto& [id, pack] : sweeper_.log().packs()) {
      const std::uint64_t kept = plan().kept_bytes_in(pack);
      if (!pack.is_live() || kept == 0 || (pack.added > began_at_ && !written_.contains(id)))
        continue;
      // If what it writes comes back damaged, writing it again would never end.
      const bool is_own_failure = written_.contains(id) && pack.health == Health::kDamaged;
      uses.push_back(
          {&pack, kept, !repacked_.contains(id) && !plan().pins(pack) && !is_own_failure});
    }
    return uses;
  }

  std::uint64_t deferred_waste() {
    std::uint64_t bytes = 0;
    for (const PackUse& use : worth_repacking(pack_uses(), 0, 0)) bytes += use.waste();
    return bytes;
  }

  std::uint64_t retired_bytes() {
    std::uint64_t bytes = 0;
    for (const auto& [id, pack] : sweeper_.log().packs()) {
      if (pack.is_retired()) bytes += size_with_twin(pack.ref);
    }
    return bytes;
  }

  std::uint64_t room() {
    std::uint64_t free = backend_.free_space().value_or(UINT64_MAX);
    if (sweeper_.horizon() != UINT64_MAX) {
      // What is written now frees nothing until that operation ends, and it may need space itself.
      free = (free - std::min(free, retired_bytes())) / 2;
    }
    free -= std::min(free, 4 * kShardSize);  // For the records.
    // A small pack is written twice, and a large one gets parity.
    const std::uint64_t with_parity = (free - std::min(free, 2 * kGroupParitySize)) / 48 * 47;
    return std::min(std::max(std::min(free, 2 * kLargestTwinnedPack) / 2, with_parity),
                    proven_limit_);
  }

  /// Both copies of what a round moves are in memory, so it moves only a share of a large store.
  std::size_t most_objects_in_a_round() {
    return std::max<std::size_t>(sweeper_.log().objects().size() / 5, 10'000);
  }

  void recode_all(std::span<const ChunkHistory> histories,
                  const std::function<void(const Recoding&)>& take) {
    for (const ChunkHistory& history : histories) pool_.expect(history.bytes());
    pool_.for_each(histories.size(), [&](std::size_t i, ThreadPool::Worker& worker) {
      take(recode(histories[i], plan(), worker));
      return histories[i].bytes();
    });
  }

  /// New copies free nothing until their old packs are repacked, so this leaves room for that.
  bool recode_some() {
    if (store_.options.compression == Compression::kNone) return false;
    const std::uint64_t allowed = room() / 2;
    for (const PackUse& use : pack_uses()) {
      if (use.kept_bytes > allowed) return false;
    }
    std::vector<ChunkHistory> histories;
    std::uint64_t bytes = 0;
    std::size_t count = 0;
    for (ChunkHistory& history : histories_to_recode(plan())) {
      if (count >= most_objects_in_a_round()) break;
      const StoredCopy& first = *history.members.front();
      if (first.pack.added > began_at_ && !written_.contains(first.pack.ref.id)) continue;
      if (recoded_.contains(first.address) || bytes + history.bytes() > allowed) continue;
      bytes += history.bytes();
      count += history.members.size();
      histories.push_back(std::move(history));
    }
    return write_round(bytes, [&](PackWriter& packs) {
      recode_all(histories, [&](const Recoding& recoding) {
        for (const auto& [entry, encoded] : recoding.copies) packs.add(entry, encoded);
      });
      for (const ChunkHistory& history : histories)
        recoded_.insert(history.members.front()->address);
    });
  }

  /// Takes half of the room, which leaves some for saves, unless a single pack needs more.
  bool repack_some() {
    const std::uint64_t available = room();
    std::vector<const LoggedPack*> sources;
    std::vector<const StoredCopy*> objects;
    std::uint64_t bytes = 0;
    for (const PackUse& use : worth_repacking(pack_uses(), began_at_, old_bytes_)) {
      if (objects.size() >= most_objects_in_a_round()) break;
      if (bytes + use.kept_bytes > (bytes == 0 ? available : available / 2)) continue;
      bytes += use.kept_bytes;
      sources.push_back(use.pack);
      const std::vector<const StoredCopy*> kept = plan().kept_in(*use.pack);
      objects.insert(objects.end(), kept.begin(), kept.end());
    }
    return write_round(bytes, [&](PackWriter& packs) {
      pool_.expect(bytes);
      pool_.for_each(objects.size(), [&](std::size_t i, ThreadPool::Worker& worker) {
        const StoredCopy& object = *objects[i];
        packs.add({object.address, object.slot()}, plan().read(object, worker.reader).stored);
        return size_in_pack(object.slot());
      });
      packs.finish();
      for (const LoggedPack* pack : sources) {
        repacked_.insert(pack->ref.id);
        if (pack->ref.id.home == PackId::kWithoutParity)
          old_bytes_ -= std::min(old_bytes_, pack->ref.size);
      }
    });
  }

  /// Adds the copies that `fill` writes, about `bytes` of them, and sweeps. Returns whether another
  /// round could get further.
  bool write_round(std::uint64_t bytes, const std::function<void(PackWriter&)>& fill) {
    if (bytes == 0) return false;
    const auto fill_and_release = [&](PackWriter& packs) {
      fill(packs);
      if (packs.size() > 0) sweeper_.release_memory();
    };
    try {
      const std::vector<PackRef> packs = add_copies(sweeper_.log(), store_, fill_and_release);
      if (packs.empty()) return true;
      for (const PackRef& pack : packs) {
        written_.insert(pack.id);
        written_bytes_ += size_with_twin(pack);
      }
    } catch (const IoError& error) {
      if (!is_out_of_space(error)) throw;
      proven_limit_ = bytes / 2;  // A quota does not show in the free space.
      sweeper_.remove(sweeper_.find_leftovers());
    } catch (const CorruptError&) {
      sweeper_.log().catch_up_on_missing_packs();
      if (!sweeper_.has_stale_plan()) throw;
    }
    sweeper_.select();
    sweeper_.sweep();
    return true;
  }

  const StoreContext& store_;
  Backend& backend_;
  ThreadPool pool_;
  Sweeper sweeper_;
  Leftovers leftovers_;
  std::uint64_t began_at_;
  std::uint64_t proven_limit_ = UINT64_MAX;
  std::uint64_t old_bytes_ = std::uint64_t{1} << 30;  // What it may still write only to add parity.
  std::uint64_t written_bytes_ = 0;
  std::set<PackId> written_;
  std::set<PackId> repacked_;
  std::set<Address> recoded_;
};

bool has_only(const StoreContext& store, const std::string& spaces) {
  return std::ranges::all_of(
      store.open_log().query([](Index& index) { return index.names().all(); }),
      [&](const NameRecord& record) { return record.name.space.starts_with(spaces); });
}

/// Spares the next call the catching up. An index never shrinks, so after a large gc it starts
/// anew.
void tidy_index(const StoreContext& store, const GcResult& result) {
  try {
    IndexedLog log = store.open_log();
    const auto chunks = log.query([](Index& index) { return index.head().chunk_bytes; });
    if (result.freed_bytes < chunks) return;
    log.distrust_index();
    log.position();
  } catch (const IoError&) {
    return;  // gc needs no index, and the next call that does will report this.
  }
}

}  // namespace

GcResult collect_garbage(const StoreContext& store, const GcOptions& options) {
  if (options.grace.count() < 0 || options.grace > std::chrono::years(100)) {
    throw InvalidArgumentError("grace must be from 0 seconds to 100 years");
  }
  if (!options.dry_run) store.check_writable();
  if (options.only_for && !has_only(store, *options.only_for)) return {};
  if (options.dry_run) return Collector(store, options).estimate();
  const GcResult result = Collector(store, options).run();
  tidy_index(store, result);
  return result;
}

}  // namespace tensorcas
