#include "clients/files/objects.h"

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

pickle::Document structure_of(Snapshot& snapshot) {
  const Bytes structure = snapshot.structure();
  pickle::Document document =
      structure.empty() ? nested_by_key(snapshot.entries()) : pickle::read(structure);
  reference_in(document.root, snapshot.entries().size());
  return document;
}

}  // namespace tensorcas::files
