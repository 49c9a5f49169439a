// The keys of the index:
//
//   (first)                      the head
//   'n' hash(space, name)        the name's 'o' key
//   'o' space NUL ~sequence      its NameRecord; newest first within a space
//   'p' pack id                  its PackStatus
//   (unlinked) address           its copies

#include "store/index/index.h"

#include <algorithm>

#include "kernels/cpu/blake3.h"
#include "store/index/errors.h"

namespace tensorcas {
namespace {

constexpr const char* kWhat = "the index";
constexpr std::size_t kMaxCopies = 1024;

template <Packed T>
ByteSpan bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <Packed T>
std::string key_of(char prefix, const T& value) {
  return prefix + std::string(as_text(bytes_of(value)));
}

std::string name_key(const Name& name) {
  return key_of('n', kernels::blake3(as_bytes(name.space + '\0' + name.text)));
}

std::string order_prefix(const std::string& space) { return 'o' + space + '\0'; }

std::string order_key(const std::string& space, std::uint64_t sequence) {
  return order_prefix(space).append(as_text(bytes_of(__builtin_bswap64(~sequence))));
}

NameRecord parse_name_record(ByteSpan value) {
  WireReader in(value, kWhat);
  return get_name_record(in);
}

std::vector<Copy> parse_copies(ByteSpan value) {
  std::vector<Copy> copies;
  WireReader in(value, kWhat);
  while (!in.at_end()) copies.push_back({in.get<PackId>(), get_slot(in)});
  return copies;
}

ByteSpan required(std::optional<ByteSpan> value) {
  if (!value) throw IndexDamaged("an entry is missing");
  return *value;
}

}  // namespace

Index::Index(Table& table) : table_(table) {
  const ByteSpan value = required(table_.get(Table::kFirstKey));
  if (!value.empty()) head_ = WireReader(value, kWhat).get<Head>();
}

std::vector<Copy> Index::copies(const Address& address) {
  return parse_copies(table_.get(key_of(Table::kUnlinkedPrefix, address)).value_or(ByteSpan()));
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

std::optional<PackStatus> Index::pack(const PackId& id) {
  const auto value = table_.get(key_of('p', id));
  if (!value) return std::nullopt;
  return WireReader(*value, kWhat).get<PackStatus>();
}

std::vector<PackStatus> Index::packs() {
  std::vector<PackStatus> packs;
  table_.scan("p", [&](std::string_view /*key*/, ByteSpan value) {
    packs.push_back(WireReader(value, kWhat).get<PackStatus>());
    return true;
  });
  return packs;
}

std::optional<NameRecord> Index::find(const Name& name) {
  const auto order = table_.get(name_key(name));
  if (!order) return std::nullopt;
  return parse_name_record(required(table_.get(as_text(*order))));
}

void Index::for_each_name(const std::string& space, const std::function<bool(NameRecord)>& visit) {
  table_.scan(order_prefix(space), [&](std::string_view /*key*/, ByteSpan value) {
    return visit(parse_name_record(value));
  });
}

void Index::apply(std::span<const LoadedRecord> records) {
  std::set<PackId> dropped;
  for (const auto& [record, tables] : records) {
    if (record.number != head_.record + 1) continue;
    auto entries = tables.begin();
    for (const Change& change : record.changes) {
      if (const auto status = PackStatus::after(change, record.number)) {
        table_.put(key_of('p', status->pack.id), bytes_of(*status));
      }
      if (const auto* add = std::get_if<AddPack>(&change)) add_copies(add->pack.id, *entries++);
      if (const auto* drop = std::get_if<DropPack>(&change)) dropped.insert(drop->pack.id);
      if (const auto* set = std::get_if<SetName>(&change)) set_name(set->record);
      if (const auto* remove = std::get_if<RemoveName>(&change)) remove_name(remove->name);
    }
    head_.record = record.number;
    head_.record_checksum = record.checksum;
  }
  if (!dropped.empty()) forget_copies(dropped);
  table_.put(Table::kFirstKey, bytes_of(head_));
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

void Index::set_name(const NameRecord& record) {
  remove_name(record.name);
  const std::string order = order_key(record.name.space, ++head_.names_set);
  WireWriter value;
  put_name_record(value, record);
  table_.put(order, value.bytes());
  table_.put(name_key(record.name), as_bytes(order));
}

void Index::remove_name(const Name& name) {
  const std::string key = name_key(name);
  if (const auto order = table_.get(key)) {
    table_.erase(std::string(as_text(*order)));
    table_.erase(key);
  }
}

}  // namespace tensorcas
