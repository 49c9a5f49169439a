#include "clients/structure/modules.h"

#include <algorithm>
#include <set>

namespace tensorcas::structure {
namespace {

/// Null if the object has no such attribute.
Ref attribute_of(Ref object, const char* name) {
  const auto* call = pickle::as<pickle::Call>(pickle::followed(object));
  const auto* state = call != nullptr && call->state != nullptr
                          ? pickle::as<pickle::Dict>(pickle::followed(call->state))
                          : nullptr;
  if (state == nullptr) return nullptr;
  for (const auto& [key, value] : state->items) {
    const auto* text = pickle::as<std::string>(key);
    if (text != nullptr && *text == name) return pickle::followed(value);
  }
  return nullptr;
}

std::set<Key> transient_buffers_of(Ref module) {
  const Ref names = attribute_of(module, "_non_persistent_buffers_set");
  std::vector<Ref> elements;
  if (names == nullptr) return {};
  if (const auto* set = pickle::as<pickle::Set>(names)) elements = set->elements;
  // Before protocol 4, a set is a call with a list.
  if (const auto* call = pickle::as<pickle::Call>(names)) {
    for (const Child& list : children_of(call->arguments)) {
      for (const Child& name : children_of(list.value)) elements.push_back(name.value);
    }
  }
  std::set<Key> keys;
  for (const Ref element : elements) {
    if (const auto* text = pickle::as<std::string>(element)) keys.insert(*text);
  }
  return keys;
}

class StateCollector {
 public:
  std::vector<std::pair<std::string, Ref>> run(Ref module) && {
    collect(module, "");
    return std::move(state_);
  }

 private:
  void collect(Ref module, const std::string& prefix) {
    const std::set<Key> transient = transient_buffers_of(module);
    for (const char* kind : {"_parameters", "_buffers"}) {
      for (const Child& child : children_of(attribute_of(module, kind))) {
        const std::string key = key_for(prefix, child);
        if (pickle::as<pickle::None>(child.value) == nullptr && !transient.contains(child.key))
          state_.emplace_back(key, child.value);
      }
    }
    for (const Child& child : children_of(attribute_of(module, "_modules"))) {
      const std::string key = key_for(prefix, child);
      if (is_module(child.value)) collect(child.value, key + '.');
    }
  }

  /// The length of a key bounds the recursion, and their number the time.
  std::string key_for(const std::string& prefix, const Child& child) {
    constexpr std::size_t kLongestKey = 1000;
    constexpr std::size_t kMostKeys = std::size_t{1} << 21;
    std::string key = prefix + to_string({child.key});
    if (key.size() <= kLongestKey && ++keys_ <= kMostKeys) return key;
    throw LimitError(
        "the pickled module contains itself, or has millions of parts; load it with "
        "weights_only=False, and save its state_dict()");
  }

  std::vector<std::pair<std::string, Ref>> state_;
  std::size_t keys_ = 0;
};

}  // namespace

bool is_module(Ref object) {
  const std::initializer_list<const char*> names = {"_parameters", "_buffers", "_modules"};
  return std::ranges::all_of(names, [&](const char* name) {
    const Ref items = attribute_of(object, name);
    return items != nullptr && dict_in(items) != nullptr;
  });
}

std::vector<std::pair<std::string, Ref>> state_of_module(Ref module) {
  return StateCollector().run(module);
}

}  // namespace tensorcas::structure
