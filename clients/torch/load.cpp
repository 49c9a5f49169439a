// Loads a snapshot, or a part of one, as a Value in new memory.

#include "clients/structure/structure.h"
#include "clients/torch/keys.h"
#include "clients/torch/memory.h"

namespace tensorcas::libtorch {
namespace {

using pickle::as;
using pickle::Ref;

std::string describe_foreign(Ref object) {
  if (const auto reference = structure::reference_in(object))
    return reference->kind == "array" ? "is a NumPy array" : "is a " + escape(reference->kind);
  if (as<pickle::BigInt>(object) != nullptr) return "is an integer of more than 64 bits";
  if (as<pickle::Set>(object) != nullptr) return "is a set";
  if (as<pickle::Cycle>(object) != nullptr) return "contains itself";
  const auto* global = as<pickle::Global>(object);
  return "is a Python object that needs " +
         quote(global != nullptr ? global->module + "." + global->name : callee_of(object));
}

bool was_saved_with_grad(Ref tensor) {
  const auto* id = as<pickle::Tuple>(as<pickle::PersistentId>(tensor)->id);
  const bool* flag = id != nullptr ? as<bool>(id->elements[2]) : nullptr;
  return flag != nullptr && *flag;
}

/// Turns pickled objects into Values. Throws FormatError, with the key, for one that no Value
/// holds.
struct ValueBuilder {
  Value build(Ref object) {
    if (as<pickle::None>(object) != nullptr) return {};
    if (const auto* flag = as<bool>(object)) return *flag;
    if (const auto* integer = as<std::int64_t>(object)) return *integer;
    if (const auto* number = as<double>(object)) return *number;
    if (const auto* text = as<std::string>(object)) return *text;
    if (const auto* bytes = as<Bytes>(object)) return *bytes;
    if (const auto id = structure::reference_in(object); id && id->is_tensor()) {
      needs_grad.try_emplace(id->entry, was_saved_with_grad(object));
      return tensors[id->entry];
    }

    const bool is_dict = structure::dict_in(object) != nullptr;
    const bool is_list = as<pickle::List>(object) != nullptr;
    if (!is_dict && !is_list && as<pickle::Tuple>(structure::unwrapped(object)) == nullptr)
      refuse(describe_foreign(object));
    Dict items;
    List elements;
    for (const structure::Child& child : structure::parts_of(object)) {
      if (!child.has_plain_key()) refuse("has a key that is neither text nor an integer");
      path.push_back(child.key);
      is_dict ? void(items.emplace_back(child.key, build(child.value)))
              : elements.push_back(build(child.value));
      path.pop_back();
    }
    if (is_dict) return items;
    return is_list ? std::move(elements) : Value::tuple(std::move(elements));
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    throw FormatError("C++ cannot load " + name_of(path) + " of " + quote(name) + ": it " +
                      problem +
                      "; set `key` to load the other parts, or save it as plain data or a dense "
                      "tensor");
  }

  const std::string& name;
  KeyPath path;
  std::map<std::size_t, bool> needs_grad{};  ///< For each entry that build() has met.
  std::map<std::size_t, Value> tensors{};    ///< None until they are read.
};

}  // namespace

Value load(const Store& store, const std::string& name, const LoadOptions& options) {
  Snapshot snapshot = store.open(name, with_torch_hooks(options.hooks));
  const pickle::Document part =
      structure::Structure(snapshot, {&options.key, 1}).into_document(options.key);

  // A rehearsal finds the tensors, and any object that cannot be loaded, before a byte is read.
  ValueBuilder builder{name, options.key};
  builder.build(part.root);
  std::vector<std::size_t> entries;
  for (const auto& [entry, needs_grad] : builder.needs_grad) entries.push_back(entry);

  const std::vector<Region> regions = snapshot.plan(entries);
  std::vector<Allocation> allocations;
  std::vector<StorageRead> reads;
  for (const Region& region : regions) {
    const std::string& saved_on = snapshot.entries()[region.members.front().entry].device;
    allocations.emplace_back(region.size, choose_device(saved_on, options.device));
    if (region.size == 0) continue;
    reads.push_back(
        {region.storage, region.offset, allocations.back().buffer(), /*untouched=*/true});
  }
  snapshot.reader().read(reads);

  for (std::size_t i = 0; i < regions.size(); ++i) {
    allocations[i].deliver();
    for (const auto& [entry, layout] : regions[i].members) {
      builder.tensors[entry] = allocations[i].view(layout, builder.needs_grad[entry]);
    }
  }
  return builder.build(part.root);
}

}  // namespace tensorcas::libtorch
