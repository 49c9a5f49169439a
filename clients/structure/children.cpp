#include "clients/structure/children.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "support/bytes.h"
#include "support/text.h"

namespace tensorcas::structure {
namespace {

using pickle::as;

/// Python's repr() of plain data. The bounds on tuples keep the text in proportion to the pickle.
std::string repr_of(Ref key, int depth = 0) {
  if (as<pickle::None>(key) != nullptr) return "None";
  if (const auto* flag = as<bool>(key)) return *flag ? "True" : "False";
  if (const auto* integer = as<std::int64_t>(key)) return std::to_string(*integer);
  if (const auto* text = as<std::string>(key)) return quote(*text);
  if (const auto* bytes = as<Bytes>(key)) return "b" + quote(text_of(*bytes));
  if (const auto* number = as<double>(key)) {
    const std::string text = fmt::format("{}", *number);
    return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
  }
  const auto* tuple = as<pickle::Tuple>(key);
  if (tuple == nullptr || tuple->elements.size() > 16 || depth == 2) return "<object>";
  std::string text;
  for (const Ref each : tuple->elements)
    text += (text.empty() ? "" : ", ") + repr_of(each, depth + 1);
  return "(" + text + (tuple->elements.size() == 1 ? ",)" : ")");
}

Key key_of(Ref key) {
  if (const auto* integer = as<std::int64_t>(key)) return *integer;
  const auto* text = as<std::string>(key);
  return text != nullptr ? to_utf8(*text) : repr_of(key);
}

std::vector<Child> items_in(const pickle::Dict& dict) {
  std::vector<Child> children;
  children.reserve(dict.items.size());
  for (const auto& [key, value] : dict.items) children.push_back({key_of(key), value, key});
  return children;
}

std::vector<Child> numbered(const std::vector<Ref>& elements) {
  std::vector<Child> children;
  children.reserve(elements.size());
  for (const Ref element : elements) children.push_back({std::ssize(children), element});
  return children;
}

/// Null unless the object is a call of this class or function.
const std::vector<Ref>* arguments_for(std::string_view callee, Ref object) {
  if (callee_of(object) != callee) return nullptr;
  const auto* tuple = as<pickle::Tuple>(followed(as<pickle::Call>(object)->arguments));
  return tuple != nullptr ? &tuple->elements : nullptr;
}

}  // namespace

bool Child::has_plain_key() const {
  return pickled_key == nullptr || as<std::int64_t>(pickled_key) != nullptr ||
         as<std::string>(pickled_key) != nullptr;
}

std::vector<Child> children_of(Ref object) {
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
  return call->is_new ? children_of(call->arguments) : std::vector<Child>{};  // A named tuple.
}

std::vector<Child> attributes_in(Ref state) {
  const auto* pair = as<pickle::Tuple>(followed(state));
  const bool has_slots = pair != nullptr && pair->elements.size() == 2;
  std::vector<Child> children;
  for (const Ref part : has_slots ? pair->elements : std::vector{state}) {
    if (const auto* dict = as<pickle::Dict>(followed(part)))
      std::ranges::move(items_in(*dict), std::back_inserter(children));
  }
  return children;
}

Ref unwrapped(Ref object) {
  for (const char* wrapper : {"torch.Size", "collections.Counter"}) {
    const auto* arguments = arguments_for(wrapper, object);
    if (arguments != nullptr && arguments->size() == 1) return arguments->front();
  }
  return object;
}

const pickle::Dict* dict_in(Ref object) {
  // Any argument but a defaultdict's factory would hold more items.
  const auto* ordered = arguments_for("collections.OrderedDict", object);
  const auto* with_default = arguments_for("collections.defaultdict", object);
  if ((ordered != nullptr && ordered->empty()) ||
      (with_default != nullptr && with_default->size() <= 1)) {
    return &as<pickle::Call>(object)->assigned;
  }
  return as<pickle::Dict>(unwrapped(object));
}

std::optional<Key> twin_of(const Key& key) {
  const auto* text = std::get_if<std::string>(&key);
  if (text == nullptr) return to_string({key});
  std::int64_t number = 0;
  std::from_chars(text->data(), text->data() + text->size(), number);
  return std::to_string(number) == *text ? std::optional<Key>(number) : std::nullopt;
}

Ref tensor_state_of(Ref object) {
  const auto* persistent = as<pickle::PersistentId>(object);
  if (const auto* id = persistent != nullptr ? as<pickle::Tuple>(persistent->id) : nullptr) {
    const auto* kind = id->elements.size() > 3 ? as<std::string>(id->elements[0]) : nullptr;
    const bool is_tensor = kind != nullptr && (*kind == "tensor" || *kind == "parameter");
    return is_tensor ? id->elements.back() : nullptr;
  }
  for (const std::string_view callee : {kRebuildSubclass, kRebuildOldSubclass, kRebuildWithState}) {
    const auto* arguments = arguments_for(callee, object);
    if (arguments != nullptr && arguments->size() == 4) return arguments->back();
  }
  return nullptr;
}

std::optional<Reference> reference_in(Ref object) {
  const auto* persistent = as<pickle::PersistentId>(object);
  if (persistent == nullptr) return std::nullopt;
  if (as<std::int64_t>(persistent->id) != nullptr)
    return Reference{"plain", count_in(persistent->id)};
  const std::vector<Ref>& id = elements_of(persistent->id, 3);
  const std::string& kind = pickle::must_be<std::string>(id[0]);
  return kind == "global" ? std::nullopt : std::optional(Reference{kind, count_in(id[1])});
}

}  // namespace tensorcas::structure
