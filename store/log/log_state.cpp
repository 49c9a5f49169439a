#include "store/log/log_state.h"

#include <set>

namespace tensorcas {
namespace {

template <class... Rules>
struct Overloaded : Rules... {
  using Rules::operator()...;
};
template <class... Rules>
Overloaded(Rules...) -> Overloaded<Rules...>;

}  // namespace

void LogState::apply(const LogTail& tail, LogPosition& position) {
  if (tail.summary && tail.summary->number > position.record) {
    restore(*tail.summary);
    position = {tail.summary->number, tail.summary->checksums.back()};
    for (const Fence& fence : tail.summary->fences) position.add_fence(fence);
    after_summary(*tail.summary);
  }
  for (const LogRecord& record : tail.records) {
    if (record.number != position.record + 1) continue;
    apply(record, position);
    position.record = record.number;
    position.checksum = record.checksum;
    after_record(record);
  }
}

Summary LogState::summarize(const LogPosition& position) {
  Summary summary{.number = position.record,
                  .checksums = {position.checksum},
                  .packs = all_packs(),
                  .names = all_names()};
  if (position.fences.back().record != 0) summary.fences.push_back(position.fences.back());
  summary.fences.push_back(position.fences.front());
  std::set<Address> seen;
  for (const NameRecord& name : summary.names) {
    ManifestPages pages = find_manifest(name.address);
    if (!pages.empty() && seen.insert(name.address).second)
      summary.manifests.push_back({name.address, std::move(pages)});
  }
  return summary;
}

/// It changes only what differs, so that an index need not read any table again.
void LogState::restore(const Summary& summary) {
  std::set<PackId> listed;
  for (const PackStatus& status : summary.packs) {
    listed.insert(status.ref.id);
    const std::optional<PackStatus> before = find_pack(status.ref.id);
    const bool has_counted = before && !before->is_dropped();
    set_pack(status);
    if (has_counted && status.is_dropped()) drop_objects_of(*before);
    if (!has_counted && !status.is_dropped()) add_objects_of(status);
  }
  for (const PackStatus& status : all_packs()) {
    if (!listed.contains(status.ref.id))
      move_pack(status.ref, PackStatus::State::kDropped, summary.number);
  }

  const auto stored = [](const NameRecord& record) {
    WireWriter out;
    put_name_record(out, record);
    return out.take();
  };
  auto next = summary.names.begin();
  for (const NameRecord& known : all_names()) {
    const bool stays = next != summary.names.end() && stored(known) == stored(*next);
    stays ? void(++next) : remove_name(known.name);
  }
  for (; next != summary.names.end(); ++next) set_name(*next, false);
  for (const AddManifest& manifest : summary.manifests) set_manifest(manifest);
  for (const auto& [address, record] : summary.written_off) write_off(address, record);
}

void LogState::apply(const LogRecord& record, LogPosition& position) {
  constexpr std::size_t kFewPacks = 32;
  const bool is_bulk =
      count_of<AddPack>(record.changes) > kFewPacks && count_of<AddManifest>(record.changes) > 0;
  using State = PackStatus::State;
  const bool sets_one_name = count_of<SetName>(record.changes) == 1;
  const Overloaded rules{
      [&](const AddPack& add) { move_pack(add.pack, State::kLive, record.number, is_bulk); },
      [&](const RetirePack& retire) { move_pack(retire.pack, State::kRetired, record.number); },
      [&](const DropPack& drop) { move_pack(drop.pack, State::kDropped, record.number); },
      [&](const SuspectPack& suspect) {
        std::optional<PackStatus> status = find_pack(suspect.pack);
        if (!status || status->is_dropped()) return;
        status->is_suspect = true;
        set_pack(*status);
      },
      [&](const SetName& set) {
        // This is how a save of the same tensors leaves the order of a run alone. A record that
        // sets several names is there to put them in order.
        const auto before = sets_one_name ? find_name(set.record.name) : std::nullopt;
        set_name(set.record, before && before->saved_at_ns == set.record.saved_at_ns);
      },
      [&](const RemoveName& remove) { remove_name(remove.name); },
      [&](const AddManifest& manifest) { set_manifest(manifest); },
      [&](const Fence& fence) { position.add_fence(fence); },
      [&](const WriteOff& lost) { write_off(lost.address, record.number); },
      [&](const RecordsLost& /*change*/) { note_lost_records(record.number); }};
  for (const Change& change : record.changes) std::visit(rules, change);
}

void LogState::move_pack(const PackRef& ref, PackStatus::State state, std::uint64_t record,
                         bool is_bulk) {
  const std::optional<PackStatus> before = find_pack(ref.id);
  if (before && before->is_dropped()) return;  // Its file may be gone, so it never comes back.
  PackStatus status{ref, before ? before->added : record, record, state};
  status.is_suspect = before && before->is_suspect && !status.is_dropped();
  status.is_bulk = before ? before->is_bulk : is_bulk;
  set_pack(status);
  if (status.is_dropped()) {
    drop_objects_of(status);
  } else if (status.is_live() || !before) {
    add_objects_of(status);
  }
}

}  // namespace tensorcas
