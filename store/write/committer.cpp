#include "store/write/committer.h"

#include <fmt/core.h>

#include <algorithm>

#include "store/backend/latency.h"
#include "support/text.h"

namespace tensorcas {
namespace {

[[noreturn]] void refuse_commit(const std::string& what) {
  throw ConflictError(what +
                      " was not saved, because a pack that it needs was deleted from the store "
                      "meanwhile; save it again");
}

}  // namespace

std::uint64_t Committer::flush() {
  written_ = packs_.finish();
  std::uint64_t bytes = 0;
  for (const PackRef& pack : written_) bytes += pack.size;
  for (const PackRef& pack : others_packs_) bytes += pack.size;
  return bytes;
}

void Committer::commit(const std::string& what, const Decide& decide) {
  const FindName find = [&](const Name& name) { return log_.find(name); };
  log_broken_packs();
  log_.commit([&] {
    const std::vector<PackRef> revived = confirm(what);
    packs_.withdraw();  // The log has just shown that no earlier attempt got through.
    NameChanges names = decide(find);
    std::vector<Change> changes = held_.damage().changes(log_);
    for (const PackRef& pack : revived) changes.emplace_back(AddPack{pack});
    for (const PackRef& pack : others_packs_) changes.emplace_back(AddPack{pack});
    for (const PackRef& pack : written_) changes.emplace_back(AddPack{pack});
    for (Name& name : names.removed) changes.emplace_back(RemoveName{std::move(name)});
    for (NameRecord& record : names.set) changes.emplace_back(SetName{std::move(record)});
    packs_.offer();
    return changes;
  });
  packs_.accepted();
  try {
    parallel_requests(backend_, others_markers_.size(),
                      [&](std::size_t i) { backend_.remove(others_markers_[i].file()); });
  } catch (const IoError&) {
    return;  // The commit stands, and they expire.
  }
}

PreparedPacks Committer::prepare(const std::string& what) {
  log_broken_packs();
  log_.commit([&] { return held_.damage().changes(log_); });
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

/// That makes confirm() read what it needs of them, and the next attempt write it again.
void Committer::log_broken_packs() {
  const std::vector<PackId> broken = held_.reused().broken_packs();
  for (const PackId& pack : broken) held_.damage().add(pack);
  if (!broken.empty()) log_.commit([&] { return held_.damage().changes(log_); });
}

std::vector<PackRef> Committer::confirm(const std::string& what) {
  // The log knows an uncommitted pack only if gc took it for abandoned.
  const bool is_abandoned = log_.query([&](Index& index) {
    const auto is_known = [&](const PackRef& pack) { return index.find_pack(pack.id).has_value(); };
    return std::ranges::any_of(written_, is_known) || std::ranges::any_of(others_packs_, is_known);
  });
  auto revived = held_.reused().confirm();
  if (!revived || is_abandoned || find_missing(written_, {})) refuse_commit(what);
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
