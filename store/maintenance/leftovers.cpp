#include "store/maintenance/leftovers.h"

#include <set>

#include "store/format/node_format.h"
#include "store/log/log_files.h"
#include "store/log/summary_files.h"
#include "store/read/pack_reader.h"
#include "support/text.h"

namespace tensorcas {
namespace {

std::uint64_t size_of_file(Backend& backend, const std::string& name) {
  const auto file = backend.open(name);
  return file ? file->size() : 0;
}

}  // namespace

// The order of the listings matters. A writer that had ended before the packs were listed has no
// others, and one that began later has a marker in the second listing or a record in the log.
Leftovers::Leftovers(Backend& backend, ReplayedLog& log, std::chrono::seconds grace) {
  std::vector<MarkerInfo> expired = list_markers(backend);
  std::erase_if(expired, [&](const MarkerInfo& marker) { return !marker.has_expired(grace); });
  std::vector<std::string> unfinished;
  const auto add = [&](const std::string& folder, const std::vector<std::string>& names) {
    for (const std::string& name : names) unfinished.push_back((folder + '/').append(name));
  };
  if (!expired.empty()) {
    add(kPackFolder, backend.list_unfinished(kPackFolder));
    add(kTwinFolder, backend.list_unfinished(kTwinFolder));
    add(kTwinFolder, backend.list(kTwinFolder));  // A twin is written before its pack.
  }
  const std::vector<PackId> published = list_packs(backend);

  std::set<WriterTag> ended;
  std::set<WriterTag> marked;
  for (const MarkerInfo& marker : expired) ended.insert(marker.tag);
  for (const MarkerInfo& marker : list_markers(backend)) marked.insert(marker.tag);
  log.catch_up();

  for (const PackId& id : published) {
    if (log.packs().contains(id)) continue;
    if (ended.contains(writer_of(id))) {
      packs.push_back({id, size_of_file(backend, pack_file(id))});
    } else if (!marked.contains(writer_of(id))) {
      // One that has gone since the listing was a failed save's.
      if (const auto file = backend.open(pack_file(id))) unexplained.push_back({id, file->size()});
    }
  }
  for (const std::string& path : unfinished) {
    const auto id = parse_pack_id(path.substr(path.find_last_of("-/") + 1));
    if (!id || !ended.contains(writer_of(*id))) continue;
    const bool goes_with_its_pack =
        path == twin_file(*id) &&
        (log.packs().contains(*id) || std::ranges::count(published, *id) != 0);
    if (!goes_with_its_pack) files.emplace_back(path, size_of_file(backend, path));
  }
  for (const char* folder : {kLogFolder, kSpareLogFolder, kSummaryFolder}) {
    for (const std::string& name : backend.list_unfinished(folder)) {
      const std::string path = std::string(folder) + "/" + name;
      const auto number = number_of_summary_file(name.substr(name.rfind('-') + 1));
      // A summary is written after its record, and so may be late.
      if (number && *number < (folder == kSummaryFolder ? log.summarized() : log.position()))
        files.emplace_back(path, size_of_file(backend, path));
    }
  }
  for (const std::string& name : backend.list_unfinished(kReserveFolder)) {
    const std::string path = kReserveFolder + ("/" + name);
    files.emplace_back(path, size_of_file(backend, path));
  }
  for (const MarkerInfo& marker : expired) files.emplace_back(marker.file(), 0);
}

PackSet packs_needed_by(std::span<const PackRef> unknown, Backend& backend,
                        const ReplayedLog& log) {
  PackReader reader(backend);
  std::vector<Address> wanted;
  const auto follow = [&](const Address& address, const Copy& copy) {
    if (const Address* base = copy.slot.base()) wanted.push_back(*base);
    if (copy.slot.form != Form::kNode) return;
    const auto node = unless_damaged([&] { return parse_node(reader.fetch(address, {copy})); });
    if (node) wanted.insert(wanted.end(), node->children.begin(), node->children.end());
  };
  for (const PackRef& pack : unknown) {
    const auto table = unless_damaged([&] { return read_pack_table(backend, pack); });
    if (!table) continue;
    for (const auto& [address, slot] : *table) follow(address, {pack.id, slot});
  }

  PackSet needed;
  for (std::unordered_set<Address> seen; !wanted.empty();) {
    const Address address = wanted.back();
    wanted.pop_back();
    if (!seen.insert(address).second) continue;
    for (const StoredCopy* copy : log.copies(address)) {
      needed.insert(&copy->pack);
      follow(address, copy->copy());
    }
  }
  return needed;
}

}  // namespace tensorcas
