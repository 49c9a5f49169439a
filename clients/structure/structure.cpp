#include "clients/structure/structure.h"

#include <fnmatch.h>

#include <algorithm>
#include <unordered_set>

#include "clients/pickle/builder.h"
#include "clients/pickle/dump.h"
#include "clients/pickle/reader.h"
#include "clients/structure/modules.h"
#include "clients/structure/walk.h"
#include "support/text.h"

namespace tensorcas::structure {
namespace {

using pickle::as;
using pickle::must_be;

/// Null if a key is empty, is too deep or clashes with another.
Ref nested_by_key(std::span<const Entry> entries, const std::vector<Ref>& tensors,
                  pickle::Document& document) {
  pickle::Builder make(document);
  pickle::Object* const root = document.add(pickle::Dict{});
  std::map<std::pair<Ref, Key>, pickle::Object*> children;  // Null stands for a tensor.
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const KeyPath& path = entries[i].key;
    if (path.empty() || path.size() >= pickle::kMaxDepth) return nullptr;
    pickle::Object* parent = root;
    for (const Key& key : path) {
      const bool is_last = &key == &path.back();
      const auto [child, is_new] = children.try_emplace({parent, key});
      if (!is_new && (is_last || child->second == nullptr)) return nullptr;
      if (is_new) {
        if (!is_last) child->second = document.add(pickle::Dict{});
        std::get<pickle::Dict>(parent->data)
            .items.emplace_back(std::visit(make, key), is_last ? tensors[i] : child->second);
      }
      parent = child->second;
    }
  }
  return root;
}

pickle::Document document_of(std::span<const Entry> entries) {
  pickle::Document document;
  pickle::Builder make(document);
  std::vector<Ref> tensors;
  for (std::uint64_t i = 0; i < entries.size(); ++i) tensors.push_back(make.persistent(make(i)));
  document.root = nested_by_key(entries, tensors, document);
  if (document.root == nullptr) document.root = make(pickle::List{std::move(tensors)});
  return document;
}

/// Adds what unpickling this one object needs. Throws FormatError for a malformed persistent id.
void note_needs(Ref object, Excerpt& excerpt) {
  if (const auto* global = as<pickle::Global>(object)) {
    excerpt.globals.insert(to_utf8(global->module + "." + global->name));
  } else if (const auto reference = reference_in(object)) {
    std::set<std::size_t>& entries = reference->kind == "array" ? excerpt.arrays : excerpt.tensors;
    entries.insert(entries.begin(), reference->entry);  // A document has its newest object first.
  } else if (const auto* persistent = as<pickle::PersistentId>(object)) {
    const std::vector<Ref>& id = elements_of(persistent->id);
    excerpt.globals.insert(
        to_utf8(must_be<std::string>(id[1]) + "." + must_be<std::string>(id[2])));
  }
}

/// Why an import cannot be loaded, if the object says so. Otherwise null.
const std::string* opaque_reason_in(Ref object) {
  const auto* persistent = as<pickle::PersistentId>(object);
  const auto* id = persistent != nullptr ? as<pickle::Tuple>(persistent->id) : nullptr;
  const auto* kind =
      id != nullptr && id->elements.size() == 2 ? as<std::string>(id->elements[0]) : nullptr;
  return kind != nullptr && *kind == "opaque" ? as<std::string>(id->elements[1]) : nullptr;
}

/// For an object that is about to get a second referrer, and must stay one object in a pickle.
Ref shared(Ref object) {
  if (object != nullptr) const_cast<pickle::Object*>(object)->may_be_shared = true;  // It is ours.
  return object;
}

}  // namespace

std::string dotted(const KeyPath& key) {
  std::string text = to_string(key);
  std::ranges::replace(text, '/', '.');
  return text;
}

std::set<std::string> globals_in(ByteSpan pickle) {
  const pickle::Document document = pickle::parse(pickle);
  Excerpt needs;
  for (const pickle::Object& object : document.objects()) {
    if (!reference_in(&object)) note_needs(&object, needs);
  }
  return std::move(needs.globals);
}

Structure::Structure(Snapshot& snapshot, std::span<const KeyPath> wanted)
    : name_(snapshot.record().name.text) {
  try {
    pickle_ = snapshot.structure();
    pickle_.empty() ? void(document_ = document_of(snapshot.entries()))
                    : parse(snapshot.entries().size());
  } catch (const CorruptError&) {
    // Without the pickle there is no telling what else a dict held, so only tensors can be had.
    pickle_.clear();
    document_ = document_of(snapshot.entries());
    const auto names_tensor = [&](const KeyPath& key) {
      Route route;
      const Ref found = find(key, route);
      return found != nullptr && reference_in(found);
    };
    if (wanted.empty() || dict_in(document_.root) == nullptr ||
        !std::ranges::all_of(wanted, names_tensor)) {
      throw;
    }
  }
  if (const std::string* reason = opaque_reason_in(document_.root)) {
    throw FormatError(quote(name_) + " cannot be loaded, because " + *reason +
                      "; export it as it was imported instead");
  }
}

void Structure::parse(std::size_t entries) {
  try {
    document_ = pickle::parse(pickle_);
    if (opaque_reason_in(document_.root) != nullptr) return;
    for (const pickle::Object& object : document_.objects()) {
      const auto reference = reference_in(&object);
      if (reference && reference->entry >= entries)
        throw CorruptError("it refers to a tensor that it lacks");
    }
  } catch (const Error& error) {
    throw CorruptError("the structure of " + quote(name_) + " is damaged: " + error.what());
  }
}

const Structure::Index& Structure::index_of(Ref object) {
  const auto [found, is_new] = indexes_.try_emplace(object);
  Index& index = found->second;
  if (!is_new) return index;
  index.children = parts_of(object);
  for (std::size_t i = 0; i < index.children.size(); ++i) {
    // As in Python, the last of equal keys wins. A spelling never hides a real key.
    const auto [position, is_first] = index.positions.try_emplace(index.children[i].key, i);
    if (!is_first && index.children[i].has_plain_key()) position->second = i;
  }
  return index;
}

Ref Structure::find_child(Ref parent, const Key& key, Route& route) {
  const Index& index = index_of(parent);
  auto found = index.positions.find(key);
  if (found == index.positions.end()) found = index.positions.find(twin_of(key).value_or(key));
  if (found == index.positions.end()) return nullptr;
  route.push_back(found->second);
  return index.children[found->second].value;
}

Ref Structure::find_joined(Ref parent, std::string_view text, Route& route) {
  if (const Ref whole = find_child(parent, std::string(text), route)) return whole;
  for (std::size_t end = text.size(); end-- > 0;) {
    if (text[end] != '/' && text[end] != '.') continue;
    const Ref child = find_child(parent, std::string(text.substr(0, end)), route);
    if (child == nullptr) continue;
    if (const Ref found = find_joined(child, text.substr(end + 1), route)) return found;
    route.pop_back();
  }
  return nullptr;
}

Ref Structure::find(const KeyPath& key, Route& route) {
  Ref object = document_.root;
  for (const Key& step : key) {
    const auto* text = std::get_if<std::string>(&step);
    object = text != nullptr ? find_joined(object, *text, route) : find_child(object, step, route);
    if (object == nullptr) break;
  }
  return object;
}

Ref Structure::at(const KeyPath& key) {
  Route route;
  const Ref found = find(key, route);
  if (found == nullptr) refuse_key(key);
  return found;
}

void Structure::refuse_key(const KeyPath& key) const {
  constexpr std::size_t kMostPaths = 100'000;
  constexpr std::size_t kLongestPath = 1000;
  std::vector<Ref> objects = {document_.root};
  std::vector<std::string> paths;  // paths[i] leads to objects[i + 1].
  std::unordered_set<Ref> visited;
  for (std::size_t i = 0; i < objects.size() && paths.size() < kMostPaths; ++i) {
    const std::string prefix = i == 0 ? "" : paths[i - 1] + "/";
    if (prefix.size() > kLongestPath || !visited.insert(objects[i]).second) continue;
    for (const Child& child : parts_of(objects[i])) {
      objects.push_back(child.value);
      paths.push_back(prefix + to_string({child.key}));
    }
  }
  const std::string hint = suggest(to_string(key), paths);
  throw NotFoundError(quote(name_) + " has no key " + quote(to_string(key)) +
                      (hint.empty() ? "; show or info() lists the keys of its tensors" : hint));
}

std::vector<Structure::Route> Structure::matches_of(const KeyPath& glob) const {
  const auto spelling = [](const KeyPath& key) {
    std::string text = dotted(key);
    std::ranges::replace(text, '\0', '\1');
    return text;
  };
  const std::string pattern = spelling(glob);
  const std::string_view start = std::string_view(pattern).substr(0, pattern.find_first_of("*?["));
  std::vector<Route> routes;
  if (start == pattern) return routes;
  walk(document_.root, [&](const Trail& trail, Ref object) {
    if (trail.key.empty()) return true;
    const std::string key = spelling(trail.key);
    const bool matches = fnmatch(pattern.c_str(), key.c_str(), FNM_NOESCAPE) == 0;
    if (matches) routes.push_back(trail.positions);
    return !matches && tensor_state_of(object) == nullptr &&
           (key.starts_with(start) || start.starts_with(key));
  });
  return routes;
}

Excerpt Structure::select(std::span<const KeyPath> keys) {
  std::vector<Route> routes;
  for (const KeyPath& key : keys) {
    Route route;
    const std::vector<Route> found =
        find(key, route) ? std::vector<Route>(1, route) : matches_of(key);
    if (found.empty()) refuse_key(key);
    routes.insert(routes.end(), found.begin(), found.end());
  }
  std::ranges::sort(routes);
  return excerpt_of(pruned(document_.root, routes, 0));
}

/// The routes are sorted, and all reach the object after `depth` steps.
Ref Structure::pruned(Ref object, std::span<const Route> routes, std::size_t depth) {
  if (!routes.empty() && routes.front().size() == depth) return shared(object);
  pickle::Builder make(document_);
  pickle::Dict kept;
  while (!routes.empty()) {
    const std::size_t position = routes.front()[depth];
    const auto end =
        std::ranges::find_if(routes, [&](const Route& r) { return r[depth] != position; });
    const Child& child = index_of(object).children[position];
    kept.items.emplace_back(
        child.pickled_key != nullptr ? shared(child.pickled_key) : make(std::uint64_t{position}),
        pruned(child.value, {routes.begin(), end}, depth + 1));
    routes = {end, routes.end()};
  }
  if (callee_of(object) != "collections.OrderedDict") return make(std::move(kept));
  const auto& original = must_be<pickle::Call>(object);
  return make(pickle::Call{.callee = original.callee,
                           .arguments = make.tuple({}),
                           .state = shared(original.state),  // A state dict's _metadata.
                           .assigned = std::move(kept)});
}

Excerpt Structure::list_of(std::span<const Ref> objects) {
  pickle::List list;
  for (const Ref object : objects) list.elements.push_back(shared(object));
  return excerpt_of(document_.add(std::move(list)));
}

Ref Structure::as_state_dict(Ref object) {
  if (!is_module(object)) return object;
  pickle::Builder make(document_);
  pickle::Dict state;
  for (auto& [key, tensor] : state_of_module(object))
    state.items.emplace_back(make(std::move(key)), shared(tensor));
  return make(std::move(state));
}

Ref Structure::with_keys_for(Ref object, std::span<const Key> wanted, const KeyRules& rules) {
  if (dict_in(object) == nullptr) return object;
  const std::vector<Child> children = parts_of(object);
  std::vector<Key> saved(children.size());
  std::ranges::transform(children, saved.begin(), &Child::key);
  const std::vector<std::optional<Key>> keys = translate_keys(saved, wanted, rules);
  if (std::equal(keys.begin(), keys.end(), saved.begin())) return object;

  pickle::Builder make(document_);
  pickle::Dict items;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!keys[i]) continue;
    items.items.emplace_back(
        keys[i] == saved[i] ? shared(children[i].pickled_key) : std::visit(make, *keys[i]),
        shared(children[i].value));
  }
  if (callee_of(object) != "collections.OrderedDict") return make(std::move(items));
  const auto& original = must_be<pickle::Call>(object);
  return make(pickle::Call{.callee = shared(original.callee),
                           .arguments = make.tuple({}),
                           .state = with_moved_metadata(original.state, moved_modules(saved, keys)),
                           .assigned = std::move(items)});
}

/// A module that found no version under its prefix would take its state for one of an old release.
Ref Structure::with_moved_metadata(Ref state, const std::map<std::string, std::string>& moved) {
  if (state == nullptr) return nullptr;
  pickle::Builder make(document_);
  std::map<std::string, Ref> before;
  for (const Child& attribute : attributes_in(state)) {
    if (attribute.key != Key("_metadata")) continue;
    for (const Child& each : parts_of(attribute.value)) before[to_string({each.key})] = each.value;
  }
  std::map<std::string, Ref> after = before;
  for (const auto& [to, from] : moved) {
    if (before.contains(from)) after[to] = before.at(from);
  }
  pickle::Dict metadata;
  for (const auto& [prefix, value] : after)
    metadata.items.emplace_back(make(prefix), shared(value));
  return make(pickle::Dict{{{make("_metadata"), make(std::move(metadata))}}});
}

Excerpt Structure::excerpt_of(Ref root) const {
  Excerpt excerpt;
  if (root == document_.root && !pickle_.empty()) {
    for (const pickle::Object& object : document_.objects()) note_needs(&object, excerpt);
    excerpt.pickle = pickle_;
    return excerpt;
  }
  excerpt.pickle = pickle::dump(root, 4, [&](Ref object) {
    if (document_.altered.contains(object)) {
      throw FormatError("that part of " + quote(name_) +
                        " gets its state from a function of its own, so it loads only with the "
                        "whole snapshot; use load() without keys");
    }
    note_needs(object, excerpt);
    return object;
  });
  return excerpt;
}

pickle::Document Structure::into_document(const KeyPath& key) && {
  document_.root = at(key);
  if (!pickle_.empty()) pickle::limit(document_);
  return std::move(document_);
}

}  // namespace tensorcas::structure
