#include "clients/structure/walk.h"

#include <unordered_set>

#include "clients/pickle/builder.h"
#include "clients/pickle/reader.h"
#include "clients/structure/modules.h"
#include "clients/structure/structure.h"

namespace tensorcas::structure {

void walk(Ref root, const std::function<bool(const Trail&, Ref)>& visit) {
  constexpr std::size_t kMostRepeats = std::size_t{1} << 22;
  struct Level {
    Ref object;
    std::vector<Child> children;
    std::size_t next = 0;
  };
  std::vector<Level> levels;
  std::unordered_set<Ref> entered;
  std::unordered_set<Ref> above;
  std::size_t repeats = 0;
  Trail trail;
  const auto arrive_at = [&](Ref object) {
    if (!visit(trail, object) || above.contains(object) || levels.size() == pickle::kMaxDepth)
      return;
    const bool is_repeat = entered.contains(object);
    if (is_repeat && pickle::as<pickle::Call>(object) != nullptr && dict_in(object) == nullptr)
      return;
    std::vector<Child> children = parts_of(object);
    if (children.empty()) return;
    repeats += is_repeat ? children.size() : 0;
    if (repeats > kMostRepeats) {
      throw LimitError(
          "the snapshot holds the same dicts or lists under millions of keys; load it by plain "
          "keys");
    }
    entered.insert(object);
    above.insert(object);
    levels.push_back({object, std::move(children)});
  };

  for (arrive_at(pickle::followed(root)); !levels.empty();) {
    Level& level = levels.back();
    if (level.next == level.children.size()) {
      above.erase(level.object);
      levels.pop_back();
      continue;
    }
    trail.key.resize(levels.size());
    trail.positions.resize(levels.size());
    trail.key.back() = level.children[level.next].key;
    trail.positions.back() = level.next;
    arrive_at(pickle::followed(level.children[level.next++].value));
  }
}

std::vector<KeyedEntry> tensors_in(Ref root) {
  std::vector<KeyedEntry> found;
  const auto take = [&](KeyPath key, Ref object) {
    const auto reference = reference_in(object);
    if (reference && reference->kind != "storage")
      found.push_back({std::move(key), reference->entry});
  };
  walk(root, [&](const Trail& trail, Ref object) {
    if (!is_module(object)) {
      if (pickle::as<pickle::PersistentId>(object) != nullptr) take(trail.key, object);
      return tensor_state_of(object) == nullptr;
    }
    for (const auto& [name, tensor] : state_of_module(object)) {
      KeyPath key = trail.key;
      key.emplace_back(name);
      take(std::move(key), tensor);
    }
    return false;
  });
  return found;
}

void renumber(pickle::Document& document,
              const std::function<std::size_t(std::size_t)>& number_for) {
  pickle::Builder make(document);
  // What is added meanwhile goes before the first object, so the loop does not meet it.
  for (const pickle::Object& object : document.objects()) {
    const auto reference = reference_in(&object);
    if (!reference) continue;
    Ref id = make(std::uint64_t{number_for(reference->entry)});
    if (const auto* fields =
            pickle::as<pickle::Tuple>(pickle::as<pickle::PersistentId>(&object)->id)) {
      std::vector<Ref> elements = fields->elements;
      elements[1] = id;
      id = make.tuple(std::move(elements));
    }
    const_cast<pickle::Object&>(object).data = pickle::PersistentId{id};  // The document is ours.
  }
}

}  // namespace tensorcas::structure
