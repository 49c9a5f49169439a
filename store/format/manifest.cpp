#include "store/format/manifest.h"

#include <algorithm>
#include <map>

#include "kernels/cpu/blake3.h"
#include "store/format/node_format.h"

namespace tensorcas {
namespace {

constexpr const char* kPageKind = "manifest";
constexpr std::size_t kPageSize = std::size_t{64} << 10;
/// The row of a deeper delta has only the packs of its bases.
constexpr std::uint8_t kDeepestListed = 4;

/// A row gives its pack as a position in the list of those that earlier rows had. The position
/// after the last is followed by a new id.
class PackNumbers {
 public:
  WireWriter& put(WireWriter& out, const PackId& pack) {
    const auto [known, is_new] = numbers_.try_emplace(pack, numbers_.size());
    out.count(known->second);
    return is_new ? out.put(pack) : out;
  }
  void put(WireWriter& out, const Copy& copy) { put_slot(put(out, copy.pack), copy.slot); }

  PackId get_pack(WireReader& in) {
    const auto number = in.get<std::uint32_t>();
    if (number == ids_.size()) ids_.push_back(in.get<PackId>());
    in.expect(number < ids_.size(), "a row has no pack");
    return ids_[number];
  }

  Copy get(WireReader& in) {
    const Copy copy{get_pack(in), get_slot(in)};
    in.expect(lies_within(copy.slot, kLargestPack), "an object lies outside its pack");
    return copy;
  }

 private:
  std::map<PackId, std::size_t> numbers_;
  std::vector<PackId> ids_;
};

template <class Item, class Put>
void put_list(WireWriter& out, const std::vector<Item>& items, const Put& put) {
  out.count(items.size());
  for (const Item& item : items) put(out, item);
}

template <class Get>
auto get_list(WireReader& in, const Get& get) {
  std::vector<decltype(get(in))> items;
  for (auto count = in.get<std::uint32_t>(); count > 0; --count) items.push_back(get(in));
  return items;
}

}  // namespace

void put_pages(WireWriter& out, const ManifestPages& pages) {
  PackNumbers packs;
  put_list(out, pages,
           [&](WireWriter& to, auto& page) { packs.put(to.put(page.address), page.copy); });
}

ManifestPages get_pages(WireReader& in) {
  PackNumbers packs;
  return get_list(in, [&](WireReader& from) {
    return ManifestPage{from.get<Address>(), packs.get(from)};
  });
}

Address shard_key(const Address& sharded, const Box& box) {
  return kernels::blake3(WireWriter()
                             .put(sharded)
                             .array<std::int64_t>(box.offsets)
                             .array<std::int64_t>(box.sizes)
                             .bytes());
}

Bytes ManifestSection::encode() const {
  WireWriter out;
  PackNumbers packs;
  put_list(out, rows, [&](WireWriter& to, const ManifestRow& row) {
    packs.put(to.put(row.address), row.location.copy);
    if (row.location.copy.slot.depth <= kDeepestListed) {
      for (const Copy& base : row.location.bases) packs.put(to, base);
      return;
    }
    to.count(row.location.bases.size() + row.packs_of_bases.size());
    for (const Copy& base : row.location.bases) packs.put(to, base.pack);
    for (const PackId& pack : row.packs_of_bases) packs.put(to, pack);
  });
  out.array<Shard>(shards).array<DirectoryEntry>(entries);
  put_list(out, parts, [](WireWriter& to, auto& part) { put_list(to, part, put_pages); });
  put_list(out, directory, put_pages);
  return out.take();
}

ManifestSection ManifestSection::decode(ByteSpan bytes) {
  WireReader in(bytes, "a manifest");
  PackNumbers packs;
  const auto get_row = [&](WireReader& from) {
    ManifestRow row{from.get<Address>(), {packs.get(from)}};
    if (row.location.copy.slot.depth > kDeepestListed) {
      row.packs_of_bases = get_list(from, [&](WireReader& list) { return packs.get_pack(list); });
      return row;
    }
    for (std::uint8_t depth = row.location.copy.slot.depth; depth > 0;) {
      const Copy& base = row.location.bases.emplace_back(packs.get(from));
      from.expect(base.slot.depth < depth, "a base is as deep as its delta");
      depth = base.slot.depth;
    }
    return row;
  };
  ManifestSection section{get_list(in, get_row), in.array<Shard>(), in.array<DirectoryEntry>(),
                          get_list(in, [](WireReader& from) { return get_list(from, get_pages); }),
                          get_list(in, get_pages)};
  in.expect_end();
  return section;
}

void ManifestSection::for_each_page(const std::function<void(ManifestPage&)>& visit) {
  for (std::vector<ManifestPages>& part : parts) {
    for (ManifestPages& pages : part) std::ranges::for_each(pages, visit);
  }
  for (ManifestPages& pages : directory) std::ranges::for_each(pages, visit);
}

std::vector<Node> ManifestSection::to_pages() const {
  const Bytes bytes = encode();
  std::vector<Node> pages;
  for (std::size_t at = 0; at < bytes.size(); at += kPageSize) {
    pages.push_back({kPageKind,
                     {},
                     copy_of(ByteSpan(bytes).subspan(at, std::min(kPageSize, bytes.size() - at)))});
  }
  return pages;
}

ManifestSection ManifestSection::from_pages(
    const ManifestPages& pages, const std::function<ByteSpan(const ManifestPage&)>& read) {
  WireWriter whole;
  for (const ManifestPage& page : pages) whole.raw(parse_node(read(page)).payload);
  ManifestSection section = decode(whole.bytes());
  // It was written before anyone knew that its pack would become an inline one.
  const auto place = [&](Copy& copy) {
    if (copy.pack.random == pages.front().copy.pack.random) copy.pack = pages.front().copy.pack;
  };
  for (ManifestRow& row : section.rows) place(row.location.copy);
  section.for_each_page([&](ManifestPage& page) { place(page.copy); });
  return section;
}

}  // namespace tensorcas
