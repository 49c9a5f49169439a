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

PackStatus parse_status(ByteSpan value) {
  WireReader in(value, kTheIndex);
  return {in.get<PackRef>(), in.get<std::uint64_t>(), in.get<std::uint64_t>(),
          in.get<PackStatus::State>(), in.get<std::uint8_t>() != 0};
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

std::vector<Location> Index::locations(const Address& address) {
  std::vector<Location> locations;
  for (const Copy& copy : copies(address)) {
    if (copy.slot.base() == nullptr) {
      locations.push_back({copy});
      continue;
    }
    for (const Copy& base : copies(*copy.slot.base())) {
      if (base.slot.base() == nullptr) locations.push_back({copy, base});
    }
  }
  return locations;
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

std::optional<PackStatus> Index::find_pack(const PackId& id) {
  const auto value = table_.get(key_of('p', id));
  return value ? std::optional(parse_status(*value)) : std::nullopt;
}

bool Index::is_suspect(const PackId& id) {
  return head_.suspect_packs > 0 && find_pack(id).value_or(PackStatus()).is_suspect;
}

StoreStats Index::stats() {
  StoreStats stats{.unique_bytes = head_.chunk_bytes, .chunks = head_.chunks};
  for (const NameRecord& record : names().starting_with({kSnapshots})) {
    ++stats.snapshots;
    stats.logical_bytes += record.logical_bytes;
  }
  table_.scan("p", [&](std::string_view /*key*/, ByteSpan value) {
    if (const PackStatus status = parse_status(value); !status.is_dropped()) {
      ++stats.packs;
      stats.stored_bytes += status.ref.size;
    }
    return true;
  });
  return stats;
}

void Index::catch_up(std::span<const LogRecord> records, const TableOf& table_of,
                     std::uint64_t known_last) {
  if (head_.record == 0) head_.begun_at = known_last;
  table_of_ = &table_of;
  for (const LogRecord& record : records) {
    if (record.number != head_.record + 1) continue;
    apply(record);
    head_.record = record.number;
    head_.record_checksum = record.checksum;
  }
  if (!dropped_.empty()) forget_dropped_copies();
  table_.put(Table::kFirstKey, stored_form(head_));
}

void Index::set_pack(const PackStatus& status) {
  if (is_suspect(status.ref.id)) --head_.suspect_packs;
  if (status.is_suspect) ++head_.suspect_packs;
  WireWriter value;
  value.put(status.ref).put(status.added).put(status.since).put(status.state);
  table_.put(key_of('p', status.ref.id), value.put<std::uint8_t>(status.is_suspect).bytes());
}

void Index::set_name(const NameRecord& record, bool keeps_place) {
  keeps_place ? names().replace(record) : names().set(record, ++head_.names_set);
}

void Index::note_lost_records(std::uint64_t record) {
  if (record > head_.begun_at) throw IndexDamaged("it may hold what the log has lost");
}

void Index::add_objects_of(const PackRef& pack) {
  for (const PackEntry& entry : (*table_of_)(pack)) {
    const auto& [address, slot] = entry;
    std::vector<Copy> known = copies(address);
    if (known.empty() && slot.form == Form::kChunk) {
      ++head_.chunks;
      head_.chunk_bytes += slot.size;
    }
    // One pack can hold an object twice: as a delta, and whole as the base of others.
    const auto is_revived = [&](const Copy& copy) {
      return copy.pack == pack.id && copy.slot.offset == entry.slot.offset;
    };
    if (std::any_of(known.begin(), known.end(), is_revived)) continue;
    known.insert(known.begin(), Copy{pack.id, slot});
    put_copies(key_of(Table::kUnlinkedPrefix, address), known);
    if (slot.base() == nullptr) {
      set_base_missing(address, false);
    } else if (!has_whole_copy(*slot.base())) {
      set_base_missing(*slot.base(), true);
    }
  }
}

/// A dropped pack's table may be gone already, so this has to look at every address.
void Index::forget_dropped_copies() {
  const auto is_dropped = [&](const Copy& copy) { return dropped_.contains(copy.pack); };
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

void Index::set_base_missing(const Address& base, bool is_missing) {
  const std::string key = key_of('b', base);
  if (is_missing == (head_.missing_bases > 0 && table_.get(key))) return;
  is_missing ? table_.put(key, {}) : table_.erase(key);
  is_missing ? ++head_.missing_bases : --head_.missing_bases;
}

}  // namespace tensorcas
