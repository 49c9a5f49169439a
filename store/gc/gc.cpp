// gc in rounds: write better copies of what is worth moving, as far as the disk has room, then let
// the sweeper find that the old ones are not needed.
#include <algorithm>
#include <mutex>
#include <set>

#include "store/async/save_queue.h"
#include "store/catalog.h"
#include "store/format/reserve.h"
#include "store/gc/families.h"
#include "store/gc/repacking.h"
#include "store/gc/sweeper.h"
#include "store/save/pack_writer.h"

namespace tensorcas {
namespace {

class Collector {
 public:
  Collector(const Repository& repository, const GcOptions& options)
      : repository_(repository),
        backend_(*repository.backend),
        crew_(backend_, repository.options.threads, options.hooks),
        sweeper_(backend_, crew_, options.grace),
        leftovers_(sweeper_.find_leftovers()),
        began_at_(sweeper_.ledger().position()) {
    sweeper_.spare(packs_needed_by(leftovers_.unexplained, backend_, sweeper_.ledger()));
    sweeper_.select();
  }

  GcResult run() {
    sweeper_.remove(leftovers_);
    sweeper_.sweep();
    for (bool wrote = true; wrote;) {
      wrote = recode_some();
      wrote = repack_some() || wrote;
    }
    restore_reserve(backend_);

    GcResult result = result_for(sweeper_.deleted_bytes(), sweeper_.deleted_packs());
    result.deferred_bytes = retired_bytes();
    for (const PackUse& use : worth_repacking(pack_uses(), 0)) result.deferred_bytes += use.waste();
    return result;
  }

  /// As if the disk had room.
  GcResult estimate() {
    const std::vector<Family> families = gapped_families(selection());
    std::mutex mutex;
    std::map<const Ledger::Pack*, std::uint64_t> superseded;
    recode_all(families, [&](const Recoding& recoding) {
      const std::lock_guard lock(mutex);
      for (const auto& [entry, bytes] : recoding.copies) written_bytes_ += footprint(entry.slot);
      for (const auto* copy : recoding.superseded) superseded[&copy->pack] += footprint(copy->slot);
    });

    std::vector<const Ledger::Pack*> garbage;
    for (const auto& [id, pack] : sweeper_.ledger().packs()) {
      if (sweeper_.is_garbage(pack)) garbage.push_back(&pack);
    }
    std::vector<PackUse> uses = pack_uses();
    for (PackUse& use : uses) use.kept_bytes -= std::min(use.kept_bytes, superseded[use.pack]);
    for (const PackUse& use : worth_repacking(uses, began_at_)) {
      garbage.push_back(use.pack);
      written_bytes_ += use.kept_bytes;
    }

    std::uint64_t bytes = 0;
    std::uint64_t deferred = 0;
    std::uint64_t packs = leftovers_.packs.size();
    const std::uint64_t horizon = sweeper_.horizon();
    for (const Ledger::Pack* pack : garbage) {
      const bool in_use = horizon < (pack->is_retired() ? pack->status.since : began_at_ + 1);
      (in_use ? deferred : bytes) += pack->ref().size;
      packs += in_use ? 0 : 1;
    }
    for (const PackRef& pack : leftovers_.packs) bytes += pack.size;
    for (const auto& [name, size] : leftovers_.files) bytes += size;
    GcResult result = result_for(bytes, packs);
    result.deferred_bytes = deferred;
    return result;
  }

 private:
  const Selection& selection() const { return sweeper_.selection(); }

  GcResult result_for(std::uint64_t deleted_bytes, std::uint64_t deleted_packs) {
    GcResult result{
        .freed_bytes = deleted_bytes - std::min(deleted_bytes, written_bytes_),
        .written_bytes = written_bytes_,
        .removed_packs = deleted_packs,
    };
    for (const PackRef& pack : leftovers_.unexplained) result.unknown_bytes += pack.size;
    for (const auto& [id, pack] : sweeper_.ledger().packs()) {
      if (pack.is_live() && !pack.has_table) result.unknown_bytes += pack.ref().size;
    }
    return result;
  }

  /// Leaves what others have added since the start to a later gc, so that this one ends.
  std::vector<PackUse> pack_uses() {
    std::vector<PackUse> uses;
    for (const auto& [id, pack] : sweeper_.ledger().packs()) {
      const std::uint64_t kept = selection().kept_in(pack).bytes;
      if (!pack.is_live() || kept == 0 || (pack.added > began_at_ && !written_.contains(id)))
        continue;
      uses.push_back({&pack, kept, !repacked_.contains(id) && !selection().pins(pack)});
    }
    return uses;
  }

  std::uint64_t retired_bytes() {
    std::uint64_t bytes = 0;
    for (const auto& [id, pack] : sweeper_.ledger().packs()) {
      if (pack.is_retired()) bytes += pack.ref().size;
    }
    return bytes;
  }

  std::uint64_t room() {
    constexpr std::uint64_t kForRecords = std::uint64_t{64} << 10;
    std::uint64_t free = backend_.free_space().value_or(UINT64_MAX);
    if (sweeper_.horizon() != UINT64_MAX) {
      // What is written now frees nothing until that operation ends, and it may need space itself.
      free = (free - std::min(free, retired_bytes())) / 2;
    }
    return std::min(free - std::min(free, kForRecords), proven_limit_);
  }

  void recode_all(std::span<const Family> families,
                  const std::function<void(const Recoding&)>& take) {
    for (const Family& family : families) crew_.expect(family.bytes());
    crew_.for_each(families.size(), [&](std::size_t i, Crew::Tools& tools) {
      take(recode(families[i], selection(), tools));
      return families[i].bytes();
    });
  }

  /// New copies free nothing until their old packs are repacked, so this leaves room for that.
  bool recode_some() {
    if (repository_.options.compression == Compression::kNone) return false;
    const std::uint64_t allowed = room() / 2;
    for (const PackUse& use : pack_uses()) {
      if (use.kept_bytes > allowed) return false;
    }
    std::vector<Family> families;
    std::uint64_t bytes = 0;
    for (Family& family : gapped_families(selection())) {
      const Ledger::Object& first = *family.members.front();
      if (first.pack.added > began_at_ && !written_.contains(first.pack.ref().id)) continue;
      if (recoded_.contains(first.address) || bytes + family.bytes() > allowed) continue;
      bytes += family.bytes();
      families.push_back(std::move(family));
    }
    return write_round(bytes, [&](PackWriter& packs) {
      recode_all(families, [&](const Recoding& recoding) {
        for (const auto& [entry, encoded] : recoding.copies) packs.add(entry, encoded);
      });
      for (const Family& family : families) recoded_.insert(family.members.front()->address);
    });
  }

  /// Takes half of the room, which leaves some for saves, unless a single pack needs more.
  bool repack_some() {
    const std::uint64_t available = room();
    std::vector<const Ledger::Pack*> sources;
    std::vector<const Ledger::Object*> objects;
    std::uint64_t bytes = 0;
    for (const PackUse& use : worth_repacking(pack_uses(), began_at_)) {
      if (bytes + use.kept_bytes > (bytes == 0 ? available : available / 2)) continue;
      bytes += use.kept_bytes;
      sources.push_back(use.pack);
      std::vector<const Ledger::Object*> kept = selection().kept_in(*use.pack).objects;
      std::ranges::sort(kept, {}, [](const Ledger::Object* each) { return each->slot.offset; });
      objects.insert(objects.end(), kept.begin(), kept.end());
    }
    return write_round(bytes, [&](PackWriter& packs) {
      crew_.expect(bytes);
      crew_.for_each(objects.size(), [&](std::size_t i, Crew::Tools& tools) {
        const Ledger::Object& object = *objects[i];
        packs.add({object.address, object.slot}, selection().read(object, tools.reader).first);
        return footprint(object.slot);
      });
      packs.finish();
      for (const Ledger::Pack* pack : sources) repacked_.insert(pack->ref().id);
    });
  }

  /// Adds the copies that `fill` writes, about `bytes` of them, and sweeps. Returns whether another
  /// round could get further.
  bool write_round(std::uint64_t bytes, const std::function<void(PackWriter&)>& fill) {
    if (bytes == 0) return false;
    try {
      const std::vector<PackRef> packs = add_copies(sweeper_.ledger(), repository_, fill);
      if (packs.empty()) return true;
      for (const PackRef& pack : packs) {
        written_.insert(pack.id);
        written_bytes_ += pack.size;
      }
    } catch (const IoError& error) {
      if (!is_out_of_space(error)) throw;
      proven_limit_ = bytes / 2;  // A quota does not show in the free space.
      sweeper_.remove(sweeper_.find_leftovers());
    } catch (const CorruptError&) {
      sweeper_.ledger().catch_up_on_missing_packs();
      if (!selection().is_stale()) throw;
    }
    sweeper_.select();
    sweeper_.sweep();
    return true;
  }

  const Repository& repository_;
  Backend& backend_;
  Crew crew_;
  Sweeper sweeper_;
  Leftovers leftovers_;
  std::uint64_t began_at_;
  std::uint64_t proven_limit_ = UINT64_MAX;
  std::uint64_t written_bytes_ = 0;
  std::set<PackId> written_;
  std::set<PackId> repacked_;
  std::set<Address> recoded_;
};

bool has_only(const Repository& repository, const std::string& spaces) {
  return std::ranges::all_of(
      Catalog(repository).query([](Index& index) { return index.names().all(); }),
      [&](const NameRecord& record) { return record.name.space.starts_with(spaces); });
}

/// Spares the next call the catching up. An index never shrinks, so after a large gc it starts
/// anew.
void tidy_index(const Repository& repository, const GcResult& result) {
  try {
    Catalog catalog(repository);
    const auto chunks = catalog.query([](Index& index) { return index.head().chunk_bytes; });
    if (result.freed_bytes < chunks) return;
    catalog.distrust_index();
    catalog.position();
  } catch (const IoError&) {
    return;  // gc needs no index, and the next call that does will report this.
  }
}

}  // namespace

GcResult Store::gc(const GcOptions& options) const {
  if (options.grace.count() < 0 || options.grace > std::chrono::years(100)) {
    throw InvalidArgumentError("grace must be from 0 seconds to 100 years");
  }
  if (!options.dry_run) repository_->check_writable();
  if (!options.only_for) {
    repository_->queue().wait(options.hooks);
  } else if (!has_only(*repository_, *options.only_for)) {
    return {};
  }
  if (options.dry_run) return Collector(*repository_, options).estimate();
  const GcResult result = Collector(*repository_, options).run();
  tidy_index(*repository_, result);
  return result;
}

}  // namespace tensorcas
