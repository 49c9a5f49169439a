// The keys of the index:
//
//   (first)                      the head
//   'n' hash(space, name)        the name's 'o' key
//   'o' space NUL ~sequence      its NameRecord; newest first within a space
//   'p' pack id                  its PackRef
//   (unlinked) address           its copies

#include "store/index/index.h"

#include <algorithm>

#include "kernels/cpu/blake3.h"
#include "store/index/errors.h"

namespace tensorcas {
namespace {

constexpr const char* kWhat = "the index";
constexpr std::size_t kMaxCopies = 64;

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
  std::vector<Copy> copies;
  WireReader in(table_.get(key_of(Table::kUnlinkedPrefix, address)).value_or(ByteSpan()), kWhat);
  while (!in.at_end()) copies.push_back(in.get<Copy>());
  return copies;
}

std::optional<PackRef> Index::pack(const PackId& id) {
  const auto value = table_.get(key_of('p', id));
  if (!value) return std::nullopt;
  return WireReader(*value, kWhat).get<PackRef>();
}

std::vector<PackRef> Index::packs() {
  std::vector<PackRef> packs;
  table_.scan("p", [&](std::string_view /*key*/, ByteSpan value) {
    packs.push_back(WireReader(value, kWhat).get<PackRef>());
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

void Index::apply(const LoadedRecord& loaded) {
  auto entries = loaded.tables.begin();
  for (const Change& change : loaded.record.changes) {
    if (const auto* add = std::get_if<AddPack>(&change)) add_pack(add->pack, *entries++);
    if (const auto* set = std::get_if<SetName>(&change)) set_name(set->record);
    if (const auto* remove = std::get_if<RemoveName>(&change)) remove_name(remove->name);
  }
  head_.record = loaded.record.number;
  head_.record_checksum = loaded.record.checksum;
  table_.put(Table::kFirstKey, bytes_of(head_));
}

void Index::add_pack(const PackRef& pack, const std::vector<PackEntry>& entries) {
  table_.put(key_of('p', pack.id), bytes_of(pack));
  for (const auto& [address, slot] : entries) {
    std::vector<Copy> known = copies(address);
    if (known.empty() && slot.form == Form::kChunk) {
      ++head_.chunks;
      head_.chunk_bytes += slot.size;
    }
    known.insert(known.begin(), Copy{pack.id, slot});
    known.resize(std::min(known.size(), kMaxCopies));
    table_.put(key_of(Table::kUnlinkedPrefix, address), std::as_bytes(std::span(known)));
  }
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
