#include "clients/files/nested_structures.h"

#include "clients/pickle/dump.h"
#include "clients/pickle/reader.h"
#include "clients/structure/walk.h"

namespace tensorcas::files {

Ref NestedStructures::adopt(const ParsedFile& inner, std::size_t first_entry) {
  if (inner.structure.empty()) {
    pickle::Dict tensors;
    for (const FileTensor& each : inner.tensors)
      tensors.items.emplace_back(make_(to_string(each.key)), tensor(first_entry++));
    return make_(std::move(tensors));
  }
  pickle::Document& document = adopted_.emplace_back(pickle::read(inner.structure));
  structure::renumber(document, [&](std::size_t entry) { return first_entry + entry; });
  return document.root;
}

std::optional<Bytes> NestedStructures::nest(std::span<const std::pair<KeyPath, Ref>> values) {
  std::vector<const std::pair<KeyPath, Ref>*> all;
  for (const auto& value : values) all.push_back(&value);
  const Ref root = branch(all, 0);
  if (root == nullptr) return std::nullopt;
  return pickle::dump(root, 4, [](Ref object) { return object; });
}

Ref NestedStructures::branch(std::span<const std::pair<KeyPath, Ref>* const> values,
                             std::size_t depth) {
  constexpr std::size_t kDeepest = 100;
  constexpr std::int64_t kMostGaps = 1024;
  std::map<structure::Key, std::vector<const std::pair<KeyPath, Ref>*>> groups;
  std::vector<structure::Key> order;
  for (const auto* value : values) {
    if (value->first.size() == depth) return values.size() == 1 ? value->second : nullptr;
    auto& group = groups[value->first[depth]];
    if (group.empty()) order.push_back(value->first[depth]);
    group.push_back(value);
  }
  if (depth == kDeepest) return nullptr;

  // Text sorts before integers, so these two show whether all keys are positions.
  const auto* first = groups.empty() ? nullptr : std::get_if<std::int64_t>(&groups.begin()->first);
  const std::int64_t last = first != nullptr ? std::get<std::int64_t>(groups.rbegin()->first) : 0;
  const bool is_list = first != nullptr && *first >= 0 && last < std::ssize(groups) + kMostGaps;
  pickle::List list{std::vector<Ref>(is_list ? last + 1 : 0)};
  pickle::Dict dict;
  for (const structure::Key& key : order) {
    const Ref child = branch(groups.at(key), depth + 1);
    if (child == nullptr) return nullptr;
    if (is_list) {
      list.elements[std::get<std::int64_t>(key)] = child;
    } else {
      dict.items.emplace_back(std::visit(make_, key), child);
    }
  }
  for (Ref& element : list.elements) {
    if (element == nullptr) element = make_(pickle::Dict{});  // DCP leaves out an empty dict.
  }
  return is_list ? make_(std::move(list)) : make_(std::move(dict));
}

}  // namespace tensorcas::files
