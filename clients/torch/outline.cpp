#include "clients/torch/outline.h"

#include <algorithm>
#include <map>

#include "clients/pickle/nesting.h"
#include "clients/pickle/reader.h"
#include "clients/torch/keys.h"
#include "support/text.h"
#include "tensorcas/error.h"

namespace tensorcas::libtorch {
namespace {

using pickle::as;
using pickle::Ref;

/// A snapshot that has none gets its tensors in dicts nested by their keys, or in a list if the
/// keys do not make a tree.
pickle::Document read_structure(Snapshot& snapshot) {
  if (const Bytes structure = snapshot.structure(); !structure.empty()) {
    try {
      return pickle::read(structure);
    } catch (Error& error) {
      error.add_context("cannot read the structure of " + quote(snapshot.record().name.text));
      throw;
    }
  }
  pickle::Document document;
  document.root = pickle::nest_by_key(snapshot.entries(), document);
  if (document.root == nullptr) {
    pickle::List all;
    for (std::int64_t entry = 0; entry < std::ssize(snapshot.entries()); ++entry) {
      all.elements.push_back(document.add(pickle::PersistentId{document.add(entry)}));
    }
    document.root = document.add(std::move(all));
  }
  return document;
}

/// "module.name" of a global, or of what an object calls; empty for anything else.
std::string class_of(Ref object) {
  if (const auto* call = as<pickle::Call>(object)) return class_of(call->callee);
  const auto* global = as<pickle::Global>(object);
  return global != nullptr ? global->module + "." + global->name : "";
}

/// Looks through the classes that only wrap a dict or a tuple.
Ref unwrap(Ref object) {
  const auto* call = as<pickle::Call>(object);
  const auto* arguments = call != nullptr ? as<pickle::Tuple>(call->arguments) : nullptr;
  if (arguments == nullptr || arguments->elements.size() != 1) return object;
  const std::string name = class_of(object);
  return name == "torch.Size" || name == "collections.Counter" ? arguments->elements[0] : object;
}

const pickle::Dict* dict_in(Ref object) {
  if (const auto* call = as<pickle::Call>(object)) {
    // Any argument but a defaultdict's factory would hold more items.
    const std::string name = class_of(object);
    const auto* tuple = as<pickle::Tuple>(call->arguments);  // Null if it closed a cycle.
    const std::size_t arguments = tuple != nullptr ? tuple->elements.size() : SIZE_MAX;
    if ((name == "collections.OrderedDict" && arguments == 0) ||
        (name == "collections.defaultdict" && arguments <= 1)) {
      return &call->assigned;
    }
  }
  return as<pickle::Dict>(unwrap(object));
}

const std::vector<Ref>* elements_in(Ref object) {
  if (const auto* list = as<pickle::List>(object)) return &list->elements;
  const auto* tuple = as<pickle::Tuple>(unwrap(object));
  return tuple != nullptr ? &tuple->elements : nullptr;
}

std::optional<Key> key_in(Ref object) {
  if (const auto* text = as<std::string>(object)) return *text;
  if (const auto* integer = as<std::int64_t>(object)) return *integer;
  return std::nullopt;
}

/// Those that a key can lead to.
std::vector<std::pair<Key, Ref>> children_of(Ref object) {
  std::vector<std::pair<Key, Ref>> children;
  if (const pickle::Dict* dict = dict_in(object)) {
    for (const auto& [key, item] : dict->items) {
      if (std::optional<Key> part = key_in(key)) children.emplace_back(*std::move(part), item);
    }
  } else if (const std::vector<Ref>* elements = elements_in(object)) {
    for (const Ref element : *elements) children.emplace_back(std::ssize(children), element);
  }
  return children;
}

/// Null unless the id has the form ("kind", ...).
const std::string* kind_of(const pickle::PersistentId& persistent) {
  const auto* tuple = as<pickle::Tuple>(persistent.id);
  if (tuple == nullptr || tuple->elements.size() < 3) return nullptr;
  return as<std::string>(tuple->elements[0]);
}

std::optional<TensorId> tensor_in(Ref object, std::size_t entry_count, const std::string& name) {
  const auto* persistent = as<pickle::PersistentId>(object);
  if (persistent == nullptr) return std::nullopt;
  const auto* entry = as<std::int64_t>(persistent->id);
  const bool* requires_grad = nullptr;
  if (const std::string* kind = kind_of(*persistent)) {
    if (*kind != "tensor" && *kind != "parameter") return std::nullopt;
    const std::vector<Ref>& fields = std::get<pickle::Tuple>(persistent->id->data).elements;
    entry = as<std::int64_t>(fields[1]);
    requires_grad = as<bool>(fields[2]);
  }
  if (entry == nullptr || *entry < 0 || std::cmp_greater_equal(*entry, entry_count)) {
    throw CorruptError(quote(name) + " is damaged: it refers to a tensor that it lacks");
  }
  return TensorId{static_cast<std::size_t>(*entry), requires_grad != nullptr && *requires_grad};
}

std::string describe_foreign(Ref object) {
  if (const auto* persistent = as<pickle::PersistentId>(object)) {
    const std::string* kind = kind_of(*persistent);
    if (kind != nullptr) return *kind == "array" ? "is a NumPy array" : "is a " + escape(*kind);
  }
  if (as<pickle::BigInt>(object) != nullptr) return "is an integer of more than 64 bits";
  if (as<pickle::Set>(object) != nullptr) return "is a set";
  if (as<pickle::Cycle>(object) != nullptr) return "contains itself";
  return "is a Python object that needs " + quote(class_of(object));
}

struct Builder {
  Value build(Ref object) {
    if (as<pickle::None>(object) != nullptr) return {};
    if (const auto* flag = as<bool>(object)) return *flag;
    if (const auto* integer = as<std::int64_t>(object)) return *integer;
    if (const auto* number = as<double>(object)) return *number;
    if (const auto* text = as<std::string>(object)) return *text;
    if (const auto* bytes = as<Bytes>(object)) return *bytes;
    if (const std::optional<TensorId> id = tensor_in(object, entry_count, name)) {
      return tensor_for(*id);
    }

    const pickle::Dict* dict = dict_in(object);
    if (dict == nullptr && elements_in(object) == nullptr) refuse(describe_foreign(object));
    Dict items;
    for (const auto& [key, child] : children_of(object)) {
      path.push_back(key);
      items.emplace_back(key, build(child));
      path.pop_back();
    }
    if (dict != nullptr) {
      if (items.size() < dict->items.size()) {
        refuse("has a key that is neither text nor an integer");
      }
      return items;
    }
    List elements;
    for (auto& item : items) elements.push_back(std::move(item.second));
    return as<pickle::List>(object) != nullptr ? std::move(elements)
                                               : Value::tuple(std::move(elements));
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    throw FormatError("C++ cannot load " + name_of(path) + " of " + quote(name) + ": it " +
                      problem +
                      "; set `key` to load the other parts, or save it as plain data or a dense "
                      "tensor");
  }

  const std::string& name;
  std::size_t entry_count;
  const std::function<Value(TensorId)>& tensor_for;
  KeyPath path;
};

}  // namespace

Outline::Outline(Snapshot& snapshot, const KeyPath& key)
    : document_(read_structure(snapshot)),
      name_(snapshot.record().name.text),
      entry_count_(snapshot.entries().size()) {
  for (const Key& part : key) {
    key_.push_back(part);
    const auto children = children_of(document_.root);
    const auto found = std::find_if(children.begin(), children.end(),
                                    [&](const auto& child) { return child.first == part; });
    if (found == children.end()) {
      std::vector<std::string> known;
      known.reserve(children.size());
      for (const auto& child : children) known.push_back(text_of(child.first));
      throw NotFoundError(quote(name_) + " has no key " + name_of(key_) +
                          suggest(text_of(part), known));
    }
    document_.root = pickle::followed(found->second);
  }
}

Value Outline::build(const std::function<Value(TensorId)>& tensor_for) const {
  return Builder{name_, entry_count_, tensor_for, key_}.build(document_.root);
}

std::vector<std::pair<Key, std::optional<TensorId>>> Outline::members() const {
  if (dict_in(document_.root) == nullptr) {
    throw InvalidArgumentError(name_of(key_) + " of " + quote(name_) +
                               " is not a dict; set `key` to where the state dict is");
  }
  std::vector<std::pair<Key, std::optional<TensorId>>> members;
  for (const auto& [key, child] : children_of(document_.root)) {
    members.emplace_back(key, tensor_in(child, entry_count_, name_));
  }
  return members;
}

}  // namespace tensorcas::libtorch
