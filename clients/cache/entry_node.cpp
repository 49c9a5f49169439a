#include "clients/cache/entry_node.h"

#include "clients/cache/records.h"
#include "support/bytes.h"

namespace tensorcas::cache {
namespace {

constexpr const char* kEntryKind = "cache-entry";
enum Child : std::uint8_t { kValue, kContext, kDetails, kChildren };

bool is_entry(const Node& node) {
  return node.kind == kEntryKind && node.children.size() == kChildren;
}

}  // namespace

Address put_entry(Transaction& transaction, const Item& item, const std::optional<Node>& like) {
  std::vector<StorageSource> sources;
  for (const ByteSpan bytes :
       {ByteSpan(item.entry.value), bytes_of(item.key.context), bytes_of(item.entry.details)}) {
    StorageSource source{{bytes.data(), bytes.size()}, DType::document()};
    if (like && is_entry(*like) && !bytes.empty()) source.parent = like->children[sources.size()];
    sources.push_back(source);
  }
  return transaction.put_node(
      {kEntryKind, transaction.put_storages(sources), copy_of(bytes_of(item.entry.variant))});
}

std::optional<Item> read_entry(Reader& reader, const Name& name, Parts parts) {
  try {
    const NameRecord record = reader.resolve(name);
    const Listed listed = listing_of(record);
    const Node node = reader.node(record.address);
    if (!is_entry(node)) throw CorruptError("a cache entry is a node of another kind");
    Item item{{listed.cache, listed.key}, {{}, string_of(node.payload), listed.seconds}};
    if (parts != Parts::kDescription) item.entry.value = reader.read_storage(node.children[kValue]);
    if (parts != Parts::kValue) {
      item.key.context = string_of(reader.read_storage(node.children[kContext]));
      item.entry.details = string_of(reader.read_storage(node.children[kDetails]));
    }
    return item;
  } catch (const NotFoundError&) {
    return std::nullopt;
  }
}

}  // namespace tensorcas::cache
