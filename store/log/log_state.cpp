#include "store/log/log_state.h"

namespace tensorcas {
namespace {

template <class... Rules>
struct Overloaded : Rules... {
  using Rules::operator()...;
};
template <class... Rules>
Overloaded(Rules...) -> Overloaded<Rules...>;

}  // namespace

void LogState::apply(const LogRecord& record) {
  using State = PackStatus::State;
  const bool sets_one_name = count_of<SetName>(record.changes) == 1;
  const Overloaded rules{
      [&](const AddPack& add) { move_pack(add.pack, State::kLive, record.number); },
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
      [&](const WriteOff& lost) { write_off(lost.address, record.number); },
      [&](const RecordsLost& /*change*/) { note_lost_records(record.number); }};
  for (const Change& change : record.changes) std::visit(rules, change);
}

void LogState::move_pack(const PackRef& ref, PackStatus::State state, std::uint64_t record) {
  const std::optional<PackStatus> before = find_pack(ref.id);
  if (before && before->is_dropped()) return;  // Its file may be gone, so it never comes back.
  PackStatus status{ref, before ? before->added : record, record, state};
  status.is_suspect = before && before->is_suspect && !status.is_dropped();
  set_pack(status);
  if (status.is_dropped()) {
    drop_objects_of(ref);
  } else if (status.is_live() || !before) {
    add_objects_of(ref);
  }
}

}  // namespace tensorcas
