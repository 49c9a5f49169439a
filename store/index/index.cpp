#include "store/index/index.h"

#include <algorithm>

#include "store/index/chains.h"
#include "store/index/keys.h"

namespace tensorcas {
namespace {

constexpr std::size_t kMaxCopies = 1024;

/// The key of an object's copies. Unlike a string it needs no allocation.
struct ObjectKey {
  explicit ObjectKey(const Address& of) : address(of) {}
  std::string_view text() const { return text_of(stored_form(*this)); }

  char prefix = Table::kUnlinkedPrefix;
  Address address;
};

std::vector<Copy> parse_copies(ByteSpan value) {
  std::vector<Copy> copies;
  WireReader in(value, kTheIndex);
  while (!in.at_end()) copies.push_back({in.get<PackId>(), get_slot(in)});
  return copies;
}

PackStatus parse_status(ByteSpan value) {
  WireReader in(value, kTheIndex);
  return get_pack_status(in);
}

std::string unread_key(bool is_bulk, const PackStatus& pack) {
  return key_of(is_bulk ? 'v' : 'u', __builtin_bswap64(pack.added))
      .append(text_of(stored_form(pack.ref.id)));
}

}  // namespace

Index::Index(Table& table) : table_(table) {
  const ByteSpan value = required(table_.get(Table::kFirstKey));
  if (!value.empty()) head_ = WireReader(value, kTheIndex).get<Head>();
}

std::vector<Copy> Index::copies(const Address& address) {
  std::vector<Copy> found =
      parse_copies(table_.get(ObjectKey(address).text()).value_or(ByteSpan()));
  for (Copy& copy : found) copy.is_suspect = is_suspect(copy.pack);
  return found;
}

std::vector<Location> Index::locations(const Address& address) {
  const std::optional<ByteSpan> value = table_.get(ObjectKey(address).text());
  if (!value) return {};
  WireReader in(*value, kTheIndex);
  Copy first{in.get<PackId>(), get_slot(in)};
  if (in.at_end() && first.slot.depth == 0) {  // Most objects have one copy, and that is whole.
    first.is_suspect = is_suspect(first.pack);
    return {{first}};
  }
  const auto doubt_about = [&](const Copy& copy) {
    const bool is_live = find_pack(copy.pack).value_or(PackStatus()).is_live();
    return (copy.is_suspect ? kMostDepth : 0) + (is_live ? 0 : 1);
  };
  return find_chains(address, {[&](const Address& each) { return copies(each); }, doubt_about});
}

bool Index::may_be_a_base(const Address& address) {
  return has_copy(address) || (head_.missing_bases > 0 && table_.get(key_of('b', address)));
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
  for (const PackStatus& status : all_packs()) {
    if (status.is_dropped()) continue;
    ++stats.packs;
    stats.stored_bytes += size_with_twin(status.ref);
  }
  return stats;
}

std::vector<PackStatus> Index::all_packs() {
  std::vector<PackStatus> packs;
  table_.scan("p", [&](std::string_view /*key*/, ByteSpan value) {
    packs.push_back(parse_status(value));
    return true;
  });
  return packs;
}

ManifestPages Index::find_manifest(const Address& snapshot) {
  const auto value = table_.get(key_of('m', snapshot));
  WireReader in(value.value_or(ByteSpan()), kTheIndex);
  return value ? get_pages(in) : ManifestPages();
}

std::vector<PackRef> Index::unread_tables(bool with_bulk, std::size_t most) {
  std::vector<PackRef> packs;
  const auto take = [&](std::string_view /*key*/, ByteSpan value) {
    packs.push_back(WireReader(value, kTheIndex).get<PackRef>());
    return packs.size() < most;
  };
  if (with_bulk) table_.scan("v", take);
  if (packs.size() < most) table_.scan("u", take);
  return packs;
}

bool Index::is_unread(const PackStatus& pack) {
  return table_.get(unread_key(false, pack)) || table_.get(unread_key(true, pack));
}

void Index::catch_up(const LogTail& tail, std::uint64_t known_last) {
  if (head_.position.record == 0) {
    head_.begun_at = known_last;
    head_.identity = random_word();
  }
  apply(tail, head_.position);
}

void Index::finish() {
  if (!dropped_.empty()) forget_dropped_copies();
  for (const WriterTag writer : writers_) table_.erase(key_of('t', writer));
  table_.put(Table::kFirstKey, stored_form(head_));
}

void Index::set_pack(const PackStatus& status) {
  const std::optional<PackStatus> before = find_pack(status.ref.id);
  if (!before) ++head_.entries;
  if (before && before->is_suspect) --head_.suspect_packs;
  if (status.is_suspect) ++head_.suspect_packs;
  WireWriter value;
  put_pack_status(value, status);
  table_.put(key_of('p', status.ref.id), value.bytes());
}

void Index::add_objects_of(const PackStatus& pack) {
  mark_as_read(pack);
  const WriterTag writer = writer_of(pack.ref.id);
  const bool is_own = table_.get(key_of('t', writer)).has_value();
  if (is_own) writers_.insert(writer);
  const bool is_bulk = pack.is_bulk && !is_own;
  table_.put(unread_key(is_bulk, pack), stored_form(pack.ref));
  ++(is_bulk ? head_.unread_bulk_tables : head_.unread_tables);
}

void Index::drop_objects_of(const PackStatus& pack) {
  mark_as_read(pack);
  dropped_.insert(pack.ref.id);
}

void Index::mark_as_read(const PackStatus& pack) {
  for (const bool is_bulk : {false, true}) {
    std::uint64_t& count = is_bulk ? head_.unread_bulk_tables : head_.unread_tables;
    if (count == 0 || !table_.get(unread_key(is_bulk, pack))) continue;
    table_.erase(unread_key(is_bulk, pack));
    --count;
  }
}

void Index::set_name(const NameRecord& record, bool keeps_place) {
  if (!find_name(record.name)) ++head_.entries;
  keeps_place ? names().replace(record) : names().set(record, ++head_.names_set);
}

void Index::remove_name(const Name& name) {
  if (find_name(name)) --head_.entries;
  names().remove(name);
}

void Index::set_manifest(const AddManifest& manifest) {
  WireWriter value;
  put_pages(value, manifest.pages);
  if (value.bytes().size() < Table::kMaxValueSize / 2)
    table_.put(key_of('m', manifest.snapshot), value.bytes());
}

/// It forgets what the summary has forgotten, or the index would grow for ever.
void Index::after_summary(const Summary& summary) {
  std::set<std::string> kept;
  for (const PackStatus& pack : summary.packs) kept.insert(key_of('p', pack.ref.id));
  for (const AddManifest& manifest : summary.manifests) kept.insert(key_of('m', manifest.snapshot));
  std::vector<std::string> obsolete;
  for (const char* prefix : {"m", "p"}) {
    table_.scan(prefix, [&](std::string_view key, ByteSpan /*value*/) {
      if (!kept.contains(std::string(key))) obsolete.emplace_back(key);
      return true;
    });
  }
  for (const std::string& key : obsolete) table_.erase(key);
  head_.entries = summary.packs.size() + summary.names.size();
}

void Index::note_lost_records(std::uint64_t record) {
  if (record > head_.begun_at) throw IndexDamaged("it may hold what the log has lost");
}

void Index::add_copy(const PackId& pack, const PackEntry& entry) {
  const auto& [address, slot] = entry;
  const ObjectKey key(address);
  WireWriter only_copy;
  put_slot(only_copy.put(pack), slot);
  if (!table_.insert(key.text(), only_copy.bytes())) {
    std::vector<Copy> known = copies(address);
    // One pack can hold an object twice: as a delta, and whole as the base of others.
    const auto is_known = [&](const Copy& copy) {
      return copy.pack == pack && copy.slot.offset == entry.slot.offset;
    };
    if (std::ranges::any_of(known, is_known)) return;
    known.insert(known.begin(), Copy{pack, slot});
    put_copies(key.text(), known);
  } else if (slot.form == Form::kChunk) {
    ++head_.chunks;
    head_.chunk_bytes += slot.size;
  }
  if (head_.missing_bases > 0) set_base_missing(address, false);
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

bool Index::has_copy(const Address& address) {
  return table_.get(ObjectKey(address).text()).has_value();
}

void Index::set_base_missing(const Address& base, bool is_missing) {
  const std::string key = key_of('b', base);
  if (is_missing == (head_.missing_bases > 0 && table_.get(key))) return;
  is_missing ? table_.put(key, {}) : table_.erase(key);
  is_missing ? ++head_.missing_bases : --head_.missing_bases;
}

}  // namespace tensorcas
