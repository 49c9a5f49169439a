#include "clients/files/objects.h"

#include <map>

#include "clients/pickle/nesting.h"
#include "clients/pickle/reader.h"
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

/// Null if no nested keys, joined by '/' or '.', spell `key`. Longer ones are tried first.
Ref part_at(Ref object, std::string_view key) {
  std::map<std::string, Ref, std::greater<>> children;
  for (const auto& [part, child] : children_of(object)) children.emplace(to_string({part}), child);
  for (const auto& [head, child] : children) {
    if (key == head) return child;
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

std::vector<std::pair<KeyPath::value_type, Ref>> children_of(Ref object) {
  const pickle::Dict* dict = as<pickle::Dict>(object);
  if (const auto* call = as<pickle::Call>(object)) {
    const bool is_mapping =
        !call->assigned.items.empty() || callee_of(object) == "collections.OrderedDict";
    dict = is_mapping || call->state == nullptr ? &call->assigned : as<pickle::Dict>(call->state);
  }
  std::vector<std::pair<KeyPath::value_type, Ref>> children;
  if (dict != nullptr) {
    for (const auto& [key, value] : dict->items) {
      if (const auto* number = as<std::int64_t>(key)) children.emplace_back(*number, value);
      if (const auto* text = as<std::string>(key)) {
        children.emplace_back(is_utf8(*text) ? *text : escape(*text), value);
      }
    }
  } else if (as<pickle::List>(object) != nullptr || as<pickle::Tuple>(object) != nullptr) {
    for (const Ref element : elements_of(object))
      children.emplace_back(std::ssize(children), element);
  }
  return children;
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
