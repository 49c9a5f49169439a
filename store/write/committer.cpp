#include "store/write/committer.h"

#include <fmt/core.h>

#include <algorithm>

#include "store/backend/latency.h"
#include "store/log/compaction.h"
#include "support/text.h"

namespace tensorcas {
namespace {

[[noreturn]] void refuse_commit(const std::string& what) {
  throw ConflictError(what +
                      " was not saved, because a pack that it needs was deleted from the store "
                      "meanwhile; save it again");
}

}  // namespace

std::uint64_t Committer::flush(bool may_inline) {
  written_ = packs_.finish(may_inline);
  const InlinePack* small = packs_.inline_pack();
  std::uint64_t bytes = small != nullptr ? size_with_twin({small->id, small->file_size(0)}) : 0;
  for (const PackRef& pack : written_) bytes += size_with_twin(pack);
  for (const PackRef& pack : others_packs_) bytes += size_with_twin(pack);
  return bytes;
}

void Committer::commit(const std::string& what, const Decide& decide,
                       const std::optional<AddManifest>& manifest) {
  const FindName find = [&](const Name& name) { return log_.find(name); };
  visit_reused_packs();
  refresh_log(backend_);
  const InlinePack* small = packs_.inline_pack();
  const auto prepare = [&] {
    const std::vector<PackRef> revived = confirm(what);
    packs_.withdraw();  // The log has just shown that no earlier attempt got through.
    NameChanges names = decide(find);
    std::vector<Change> changes = held_.damage().changes(log_);
    for (const PackRef& pack : revived) changes.emplace_back(AddPack{pack});
    for (const PackRef& pack : others_packs_) changes.emplace_back(AddPack{pack});
    for (const PackRef& pack : written_) changes.emplace_back(AddPack{pack});
    if (small != nullptr) changes.emplace_back(AddPack{{small->id}});
    if (manifest) changes.emplace_back(*manifest);
    for (Name& name : names.removed) changes.emplace_back(RemoveName{std::move(name)});
    for (NameRecord& record : names.set) changes.emplace_back(SetName{std::move(record)});
    packs_.offer();
    return changes;
  };
  log_.commit(prepare, small, packs_.tables());
  packs_.accepted();
  try {
    parallel_requests(backend_, others_markers_.size(),
                      [&](std::size_t i) { backend_.remove(others_markers_[i].file()); });
  } catch (const IoError&) {
    return;  // The commit stands, and they expire.
  }
}

PreparedPacks Committer::hand_over(const std::string& what) {
  visit_reused_packs();
  log_.refresh();
  log_damage();
  log_.expect_packs_of(marker_.tag());
  confirm(what);
  // Packs that came after gc had taken the marker would be left without any to explain them.
  if (!backend_.open(marker_.info().file())) refuse_commit(what);
  packs_.offer();
  marker_.lend();
  return {marker_.info(), written_, held_.reused().packs()};
}

void Committer::adopt(std::span<const PreparedPacks> others, std::span<const Address> objects) {
  for (const auto& [marker, written, reused] : others) {
    others_markers_.push_back(marker);
    began_at_ = std::min(began_at_, marker.position);
    others_packs_.insert(others_packs_.end(), written.begin(), written.end());
    held_.reused().adopt(reused);
  }
  held_.hold(objects);
  const auto missing = find_missing(others_packs_, backend_.lag());
  if (!missing) return;
  throw ConflictError(fmt::format(
      "a part's {} is not in the store {}; give every process the same store, on storage that "
      "they share, and keep gc's grace longer than a save",
      pack_file(missing->id), quote(backend_.location())));
}

void Committer::log_damage() {
  if (!held_.damage().empty()) log_.commit([&] { return held_.damage().changes(log_); });
}

void Committer::visit_reused_packs() {
  for (const ReusedPack& pack : held_.reused().packs()) {
    if (backend_.refresh(pack_file(pack.id))) backend_.refresh(twin_file(pack.id));
  }
  const std::vector<PackId> broken = held_.reused().broken_packs();
  for (const PackId& pack : broken) held_.damage().add(pack);
  // That makes confirm() read what it needs of them, and the next attempt write it again.
  if (!broken.empty()) log_damage();
}

std::vector<PackRef> Committer::confirm(const std::string& what) {
  // The log knows an uncommitted pack only if gc took it for abandoned.
  const bool is_abandoned = log_.query([&](Index& index) {
    const auto is_known = [&](const PackRef& pack) { return index.find_pack(pack.id).has_value(); };
    return std::ranges::any_of(written_, is_known) || std::ranges::any_of(others_packs_, is_known);
  });
  auto revived = held_.reused().confirm();
  // A summary may have forgotten such packs. Then their files are gone.
  const bool may_be_forgotten = log_.query(
      [&](Index& index) { return index.head().position.fences.front().record > began_at_; });
  const auto lacks_a_file = [&] {
    return ((may_be_forgotten || !backend_.is_remote()) && find_missing(written_, {})) ||
           (may_be_forgotten && find_missing(others_packs_, {}));
  };
  if (!revived || is_abandoned || lacks_a_file()) refuse_commit(what);
  return std::move(*revived);
}

std::optional<PackRef> Committer::find_missing(std::span<const PackRef> packs,
                                               std::chrono::milliseconds lag) {
  std::atomic<const PackRef*> missing = nullptr;
  parallel_requests(backend_, packs.size(), [&](std::size_t i) {
    const auto is_there = [&] {
      const auto file = backend_.open(pack_file(packs[i].id));
      return file && file->size() == packs[i].size;
    };
    if (missing == nullptr && !eventually(lag, is_there)) missing = &packs[i];
  });
  return missing != nullptr ? std::optional(*missing) : std::nullopt;
}

}  // namespace tensorcas
