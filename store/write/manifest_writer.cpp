#include "store/write/manifest_writer.h"

#include "store/format/node_format.h"
#include "store/write/object_encoder.h"

namespace tensorcas {

std::vector<ManifestRow> ManifestWriter::rows() {
  std::vector<ManifestRow> rows = reused_.rows();
  packs_.for_each_copy([&](const Address& address, const Copy& copy) {
    if (copy.slot.base() == nullptr) return rows.push_back({address, {copy}});
    if (const auto base = reused_.find_base(copy.slot))
      rows.push_back({address, base->under(copy)});
  });
  return rows;
}

ManifestPages ManifestWriter::put(const ManifestSection& section) {
  ManifestPages pages;
  for (const Node& page : section.to_pages()) {
    fold(page, [&](const Address& address, const Bytes& bytes) {
      pages.push_back(
          {address, packs_.add(ObjectEncoder::raw(address, Form::kNode, bytes).entry, bytes)});
    });
  }
  return pages;
}

std::optional<AddManifest> ManifestWriter::finish(const Address& snapshot) {
  constexpr std::size_t kMostRows = 300'000;
  if (root_.rows.size() + reused_.size() + packs_.size() > kMostRows) return std::nullopt;
  const std::vector<ManifestRow> own = rows();
  root_.rows.insert(root_.rows.end(), own.begin(), own.end());
  return AddManifest{snapshot, put(root_)};
}

}  // namespace tensorcas
