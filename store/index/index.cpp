#include "store/index/index.h"

#include <algorithm>

#include "store/index/keys.h"

namespace tensorcas {
namespace {

constexpr std::size_t kMaxCopies = 1024;

std::vector<Copy> parse_copies(ByteSpan value) {
  std::vector<Copy> copies;
  WireReader in(value, kTheIndex);
  while (!in.at_end()) copies.push_back({in.get<PackId>(), get_slot(in)});
  return copies;
}

}  // namespace

Index::Index(Table& table) : table_(table) {
  const ByteSpan value = required(table_.get(Table::kFirstKey));
  if (!value.empty()) head_ = WireReader(value, kTheIndex).get<Head>();
}

std::vector<Copy> Index::copies(const Address& address) {
  std::vector<Copy> found =
      parse_copies(table_.get(key_of(Table::kUnlinkedPrefix, address)).value_or(ByteSpan()));
  for (Copy& copy : found) copy.is_suspect = is_suspect(copy.pack);
  return found;
}

std::vector<Source> Index::sources(const Address& address) {
  std::vector<Source> sources;
  for (const Copy& copy : copies(address)) {
    if (copy.slot.base() == nullptr) {
      sources.push_back({copy});
      continue;
    }
    for (const Copy& base : copies(*copy.slot.base())) {
      if (base.slot.base() == nullptr) sources.push_back({copy, base});
    }
  }
  return sources;
}

std::vector<std::vector<Source>> Index::sources(std::span<const Address> addresses) {
  std::vector<std::vector<Source>> all;
  all.reserve(addresses.size());
  for (const Address& address : addresses) all.push_back(sources(address));
  return all;
}

bool Index::may_be_a_base(const Address& address) {
  return has_whole_copy(address) || (head_.missing_bases > 0 && table_.get(key_of('b', address)));
}

std::vector<PackEntry> Index::entries_in(const PackId& pack) {
  std::vector<PackEntry> entries;
  table_.scan({&Table::kUnlinkedPrefix, 1}, [&](std::string_view key, ByteSpan value) {
    for (const Copy& copy : parse_copies(value)) {
      if (copy.pack != pack) continue;
      entries.push_back({WireReader(bytes_of(key.substr(1)), kTheIndex).get<Address>(), copy.slot});
    }
    return true;
  });
  return entries;
}

std::optional<PackStatus> Index::pack(const PackId& id) {
  const auto value = table_.get(key_of('p', id));
  if (!value) return std::nullopt;
  return WireReader(*value, kTheIndex).get<PackStatus>();
}

std::vector<PackStatus> Index::packs() {
  std::vector<PackStatus> packs;
  table_.scan("p", [&](std::string_view /*key*/, ByteSpan value) {
    packs.push_back(WireReader(value, kTheIndex).get<PackStatus>());
    return true;
  });
  return packs;
}

bool Index::is_suspect(const PackId& id) {
  return head_.suspect_packs > 0 && table_.get(key_of('d', id));
}

void Index::apply(std::span<const LoadedRecord> records, std::uint64_t known_last) {
  if (head_.record == 0) head_.begun_at = known_last;
  std::set<PackId> dropped;
  for (const auto& [record, tables] : records) {
    if (record.number != head_.record + 1) continue;
    auto entries = tables.begin();
    const bool may_amend = record.sets_one_name();
    for (const Change& change : record.changes) {
      if (const auto status = PackStatus::after(change, record.number)) {
        table_.put(key_of('p', status->pack.id), stored_form(*status));
      }
      if (const auto* add = std::get_if<AddPack>(&change)) add_copies(add->pack.id, *entries++);
      if (const auto* drop = std::get_if<DropPack>(&change)) dropped.insert(drop->pack.id);
      if (const auto* set = std::get_if<SetName>(&change)) {
        if (!may_amend || !names().amend(set->record)) names().set(set->record, ++head_.names_set);
      }
      if (const auto* remove = std::get_if<RemoveName>(&change)) names().remove(remove->name);
      if (const auto* suspect = std::get_if<SuspectPack>(&change)) {
        set_flag(key_of('d', suspect->pack), true, head_.suspect_packs);
      }
      if (std::holds_alternative<RecordsLost>(change) && record.number > head_.begun_at) {
        throw IndexDamaged("it may hold what the log has lost");
      }
    }
    head_.record = record.number;
    head_.record_checksum = record.checksum;
  }
  for (const PackId& id : dropped) set_flag(key_of('d', id), false, head_.suspect_packs);
  if (!dropped.empty()) forget_copies(dropped);
  table_.put(Table::kFirstKey, stored_form(head_));
}

void Index::add_copies(const PackId& pack, const std::vector<PackEntry>& entries) {
  for (const PackEntry& entry : entries) {
    const auto& [address, slot] = entry;
    std::vector<Copy> known = copies(address);
    if (known.empty() && slot.form == Form::kChunk) {
      ++head_.chunks;
      head_.chunk_bytes += slot.size;
    }
    // One pack can hold an object twice: as a delta, and whole as the base of others.
    const auto is_revived = [&](const Copy& copy) {
      return copy.pack == pack && copy.slot.offset == entry.slot.offset;
    };
    if (std::any_of(known.begin(), known.end(), is_revived)) continue;
    known.insert(known.begin(), Copy{pack, slot});
    put_copies(key_of(Table::kUnlinkedPrefix, address), known);
    if (slot.base() == nullptr) {
      set_flag(key_of('b', address), false, head_.missing_bases);
    } else if (!has_whole_copy(*slot.base())) {
      set_flag(key_of('b', *slot.base()), true, head_.missing_bases);
    }
  }
}

/// A dropped pack's table may be gone already, so this has to look at every address.
void Index::forget_copies(const std::set<PackId>& packs) {
  const auto is_dropped = [&](const Copy& copy) { return packs.contains(copy.pack); };
  std::vector<std::string> keys;
  table_.scan({&Table::kUnlinkedPrefix, 1}, [&](std::string_view key, ByteSpan value) {
    const std::vector<Copy> known = parse_copies(value);
    if (std::any_of(known.begin(), known.end(), is_dropped)) keys.emplace_back(key);
    return true;
  });
  for (const std::string& key : keys) {
    std::vector<Copy> known = parse_copies(required(table_.get(key)));
    const Slot slot = known.front().slot;
    std::erase_if(known, is_dropped);
    put_copies(key, known);
    if (known.empty() && slot.form == Form::kChunk) {
      --head_.chunks;
      head_.chunk_bytes -= slot.size;
    }
  }
}

void Index::put_copies(std::string_view key, const std::vector<Copy>& copies) {
  if (copies.empty()) return table_.erase(key);
  WireWriter out;
  for (const Copy& copy : std::span(copies).first(std::min(copies.size(), kMaxCopies))) {
    put_slot(out.put(copy.pack), copy.slot);
  }
  table_.put(key, out.bytes());
}

bool Index::has_whole_copy(const Address& address) {
  return std::ranges::any_of(copies(address),
                             [](const Copy& copy) { return copy.slot.base() == nullptr; });
}

void Index::set_flag(const std::string& key, bool is_set, std::uint64_t& count) {
  if (is_set == (count > 0 && table_.get(key))) return;
  is_set ? table_.put(key, {}) : table_.erase(key);
  is_set ? ++count : --count;
}

}  // namespace tensorcas
