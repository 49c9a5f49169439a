#include "clients/files/objects.h"

#include <algorithm>
#include <map>

#include "clients/pickle/nesting.h"
#include "clients/pickle/reader.h"
#include "support/text.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

pickle::Document nested_by_key(const std::vector<Entry>& entries) {
  pickle::Document document;
  KeyPath clash;
  document.root = pickle::nest_by_key(entries, document, &clash);
  if (document.root == nullptr) {
    throw FormatError("its key " + quote(to_string(clash)) + " is empty or clashes with another");
  }
  return document;
}

Children items_in(const pickle::Dict& dict) {
  Children children;
  for (const auto& [key, value] : dict.items) {
    if (const auto* number = as<std::int64_t>(key)) children.emplace_back(*number, value);
    if (const auto* text = as<std::string>(key))
      children.emplace_back(is_utf8(*text) ? *text : escape_for_name(*text), value);
  }
  return children;
}

Children numbered(const std::vector<Ref>& elements) {
  Children children;
  for (const Ref element : elements) children.emplace_back(std::ssize(children), element);
  return children;
}

/// A state is a dict of attributes, or a pair of such a dict and one of slots.
Children attributes_in(Ref state) {
  const auto* pair = as<pickle::Tuple>(followed(state));
  const bool has_slots = pair != nullptr && pair->elements.size() == 2;
  Children children;
  for (const Ref part : has_slots ? pair->elements : std::vector{state}) {
    if (const auto* dict = as<pickle::Dict>(followed(part)))
      std::ranges::move(items_in(*dict), std::back_inserter(children));
  }
  return children;
}

/// Null if no nested keys, joined by '/' or '.', spell `key`. Longer ones are tried first.
Ref part_at(Ref object, std::string_view key) {
  std::map<std::string, Ref, std::greater<>> children;
  for (const auto& [part, child] : children_of(object)) children.emplace(to_string({part}), child);
  for (const auto& [head, child] : children) {
    if (key == head) return followed(child);
    if (!key.starts_with(head + '/') && !key.starts_with(head + '.')) continue;
    if (const Ref found = part_at(child, key.substr(head.size() + 1))) return found;
  }
  return nullptr;
}

[[noreturn]] void refuse_key(const Snapshot& snapshot, Ref root, const std::string& key) {
  std::vector<std::string> known;
  for (const auto& [part, child] : children_of(root)) known.push_back(to_string({part}));
  const std::string hint = suggest(key, known);
  throw NotFoundError(quote(snapshot.record().name.text) + " has no key " + quote(key) +
                      (hint.empty() ? "; show or info() lists the keys of its tensors" : hint));
}

}  // namespace

Children children_of(Ref object) {
  object = followed(object);
  if (const auto* dict = as<pickle::Dict>(object)) return items_in(*dict);
  if (const auto* list = as<pickle::List>(object)) return numbered(list->elements);
  if (const auto* tuple = as<pickle::Tuple>(object)) return numbered(tuple->elements);
  if (const Ref state = tensor_state_of(object)) return attributes_in(state);
  const auto* call = as<pickle::Call>(object);
  if (call == nullptr) return {};
  if (!call->assigned.items.empty() || callee_of(object) == "collections.OrderedDict")
    return items_in(call->assigned);
  if (!call->appended.elements.empty()) return numbered(call->appended.elements);
  if (call->state != nullptr) return attributes_in(call->state);
  return call->is_new ? children_of(call->arguments) : Children{};  // A named tuple.
}

Ref tensor_state_of(Ref object) {
  const auto* persistent = as<pickle::PersistentId>(object);
  if (const auto* id = persistent != nullptr ? as<pickle::Tuple>(persistent->id) : nullptr) {
    const auto* kind = id->elements.size() > 3 ? as<std::string>(id->elements[0]) : nullptr;
    const bool is_tensor = kind != nullptr && (*kind == "tensor" || *kind == "parameter");
    return is_tensor ? id->elements.back() : nullptr;
  }
  const std::string callee = callee_of(object);
  if (callee != kRebuildSubclass && callee != kRebuildOldSubclass && callee != kRebuildWithState)
    return nullptr;
  const auto* arguments = as<pickle::Tuple>(followed(must_be<pickle::Call>(object).arguments));
  return arguments != nullptr && arguments->elements.size() == 4 ? arguments->elements[3] : nullptr;
}

std::optional<Reference> reference_in(Ref object, std::size_t entries) {
  const auto* persistent = as<pickle::PersistentId>(object);
  if (persistent == nullptr) return std::nullopt;
  const bool is_plain = as<std::int64_t>(persistent->id) != nullptr;
  const std::string kind =
      is_plain ? "plain" : must_be<std::string>(elements_of(persistent->id, 2)[0]);
  if (kind == "global") return std::nullopt;
  if (kind == "opaque") throw FormatError(must_be<std::string>(elements_of(persistent->id)[1]));
  const std::uint64_t entry = count_in(is_plain ? persistent->id : elements_of(persistent->id)[1]);
  if (entry >= entries) throw CorruptError("it refers to a tensor that it lacks");
  return Reference{kind, entry};
}

pickle::Document structure_of(Snapshot& snapshot, const std::optional<std::string>& key) {
  const Bytes structure = snapshot.structure();
  pickle::Document document =
      structure.empty() ? nested_by_key(snapshot.entries()) : pickle::read(structure);
  reference_in(document.root, snapshot.entries().size());
  if (!key) return document;
  const Ref part = part_at(document.root, *key);
  if (part == nullptr) refuse_key(snapshot, document.root, *key);
  document.root = part;
  return document;
}

}  // namespace tensorcas::files
