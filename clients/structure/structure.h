// A snapshot's structure is the pickle around its tensors. This reads it as inert data, and finds
// the parts that keys name, for every front end alike. It imports and runs nothing that the pickle
// names, and it reads no tensor.
//
// A key is a KeyPath. Each of its steps is the key of a child, or several such keys joined by '/'
// or '.', so {"model", "0.bias"}, {"model/0.bias"} and {"model.0.bias"} all name the same part.
// Where a text can be split in several ways, the longest first key wins. An integer and its text
// stand for each other, unless a dict has both.
//
// For select(), a key that names nothing is a glob if it has '*', '?' or '[' in it. It takes '/'
// and '.' for the same, and '*' matches them too.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "clients/structure/state_keys.h"
#include "tensorcas/snapshot.h"

namespace tensorcas::structure {

/// A pickle of all or some of a structure, and what unpickling it needs.
struct Excerpt {
  Bytes pickle{};
  std::set<std::string> globals{};  ///< Each class, function or constant, as "module.name".
  std::set<std::size_t> tensors{};  ///< The entries that become tensors or storages.
  std::set<std::size_t> arrays{};   ///< The entries that become NumPy arrays.
};

/// The classes, functions and constants that a pickle names, for a check before it is saved.
std::set<std::string> globals_in(ByteSpan pickle);

/// The children that keys lead to.
inline std::vector<Child> parts_of(Ref object) { return children_of(unwrapped(object)); }

/// The steps joined by '.', and with '.' for each '/', so that all spellings of a key are equal.
std::string dotted(const KeyPath& key);

/// It may outlive its snapshot, and serves one thread at a time. Each Reference in it names an
/// entry that the snapshot has. Its objects may nest to any depth and form cycles, so only the
/// result of into_document() is safe to walk by recursion.
class Structure {
 public:
  /// A snapshot without a pickle has its tensors in dicts nested by their keys, or in a list if the
  /// keys make no tree. So has one whose pickle is damaged, if each of `wanted` names one tensor.
  /// Throws CorruptError otherwise, and FormatError for an import that can only be exported.
  explicit Structure(Snapshot& snapshot, std::span<const KeyPath> wanted = {});

  Structure(Structure&&) = default;

  /// The empty key names the whole. Throws NotFoundError, with keys that are near.
  Ref at(const KeyPath& key);

  /// These parts alone, in dicts nested as the paths to them are, and in the order of saving.
  Excerpt select(std::span<const KeyPath> keys);
  /// A list of objects that at() or parts_of() has returned. What they share stays shared.
  Excerpt list_of(std::span<const Ref> objects);

  /// The state dict of a whole module that was pickled. Any other object is returned as it is.
  Ref as_state_dict(Ref object);
  /// A dict with the keys that translate_keys() gives, and its `_metadata` under the new prefixes.
  /// It is the object itself if no key changes.
  Ref with_keys_for(Ref object, std::span<const Key> wanted, const KeyRules& rules);

  /// A document whose root is this part, with the promises and the limits of pickle::read().
  pickle::Document into_document(const KeyPath& key) &&;

 private:
  /// The position of a child among those of its parent, for each step from the root.
  using Route = std::vector<std::size_t>;

  struct Index {
    std::vector<Child> children{};
    std::map<Key, std::size_t> positions{};
  };

  void parse(std::size_t entries);
  const Index& index_of(Ref object);
  /// Each returns null if the key leads nowhere, and otherwise extends the route.
  Ref find(const KeyPath& key, Route& route);
  Ref find_child(Ref parent, const Key& key, Route& route);
  Ref find_joined(Ref parent, std::string_view text, Route& route);
  std::vector<Route> matches_of(const KeyPath& glob) const;
  Ref with_moved_metadata(Ref state, const std::map<std::string, std::string>& moved);
  [[noreturn]] void refuse_key(const KeyPath& key) const;
  Ref pruned(Ref object, std::span<const Route> routes, std::size_t depth);
  Excerpt excerpt_of(Ref root) const;

  std::string name_;
  Bytes pickle_;
  pickle::Document document_;
  std::unordered_map<Ref, Index> indexes_;
};

}  // namespace tensorcas::structure
