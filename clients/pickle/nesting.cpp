#include "clients/pickle/nesting.h"

#include <map>

#include "clients/pickle/reader.h"

namespace tensorcas::pickle {

Ref nest_by_key(std::span<const Entry> entries, Document& document, KeyPath* clash) {
  Object* const root = document.add(Dict{});
  std::map<std::pair<Ref, KeyPath::value_type>, Object*> children;
  const auto add = [&](const KeyPath& path, std::int64_t entry) {
    if (path.empty() || path.size() >= kMaxDepth) return false;
    Object* parent = root;
    for (const auto& key : path) {
      const bool is_last = &key == &path.back();
      auto* dict = std::get_if<Dict>(&parent->data);
      Object*& child = children[{parent, key}];
      if (dict == nullptr || (is_last && child != nullptr)) return false;
      if (child == nullptr) {
        child = is_last ? document.add(PersistentId{document.add(entry)}) : document.add(Dict{});
        dict->items.emplace_back(
            std::visit([&](const auto& part) { return document.add(part); }, key), child);
      }
      parent = child;
    }
    return true;
  };
  for (std::int64_t entry = 0; entry < std::ssize(entries); ++entry) {
    if (add(entries[entry].key, entry)) continue;
    if (clash != nullptr) *clash = entries[entry].key;
    return nullptr;
  }
  return root;
}

}  // namespace tensorcas::pickle
