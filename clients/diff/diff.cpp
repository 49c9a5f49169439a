// Pairs the tensors of two snapshots by key, and ranks those that have changed.

#include "tensorcas/diff.h"

#include <algorithm>
#include <map>

#include "clients/diff/comparison.h"
#include "clients/diff/grouping.h"
#include "clients/diff/plain_values.h"

namespace tensorcas {
namespace {

/// DCP turns an optimizer's integer keys into text, and its tensors are the same ones all the same.
KeyPath as_texts(KeyPath key) {
  for (auto& part : key) part = to_string({part});
  return key;
}

/// A tensor of a whole pickled module pairs with the same one in that module's state dict.
KeyPath pairing_key(const KeyPath& path) {
  KeyPath key = as_texts(path);
  const auto text = [&](std::size_t from_end) -> const std::string& {
    return std::get<std::string>(key[key.size() - from_end]);
  };
  if (key.size() < 2 || (text(2) != "_parameters" && text(2) != "_buffers")) return key;
  std::string name = text(1);
  for (key.resize(key.size() - 2); key.size() >= 2 && text(2) == "_modules";
       key.resize(key.size() - 2))
    name.insert(0, text(1) + '.');
  key.emplace_back(std::move(name));
  return key;
}

template <class Change>
void rank(std::vector<Change>& changes) {
  std::ranges::stable_sort(changes, std::greater(), [](const Change& change) {
    return std::pair(change.new_nans > 0, change.movement ? change.movement->relative() : -1);
  });
}

}  // namespace

Diff compare_snapshots(Snapshot& older, Snapshot& newer, bool is_quick,
                       std::vector<std::size_t>* fresh) {
  std::multimap<KeyPath, std::size_t> unpaired;
  for (std::size_t i = 0; i < older.entries().size(); ++i)
    unpaired.emplace(pairing_key(older.entries()[i].key), i);

  Diff result;
  std::vector<std::size_t> in_older;
  std::vector<std::size_t> in_newer;
  for (std::size_t i = 0; i < newer.entries().size(); ++i) {
    const Entry& entry = newer.entries()[i];
    const KeyPath key = pairing_key(entry.key);
    const auto match = unpaired.lower_bound(key);
    if (match == unpaired.end() || match->first != key) {
      result.added.push_back(entry.key);
      if (fresh != nullptr) fresh->push_back(i);
    } else if (const std::size_t twin = unpaired.extract(match).mapped();
               older.entries()[twin].tensor == entry.tensor) {
      ++result.unchanged;
    } else {
      in_older.push_back(twin);
      in_newer.push_back(i);
    }
  }
  for (const auto& [key, entry] : unpaired) result.removed.push_back(older.entries()[entry].key);

  const std::vector<StoredTensor> was = older.tensors(in_older);
  const std::vector<StoredTensor> is = newer.tensors(in_newer);
  for (std::size_t i = 0; i < was.size(); ++i) {
    ChangedTensor change{newer.entries()[in_newer[i]].key, was[i].layout, is[i].layout};
    compare_tensors(newer.reader(), was[i], is[i], is_quick, change);
    if (!change.compared && fresh != nullptr) fresh->push_back(in_newer[i]);
    if (change.compared && change.changed_elements == 0 &&
        change.before.dtype == change.after.dtype) {
      ++result.unchanged;  // Only its strides or its place in a storage differ.
    } else {
      result.changed.push_back(std::move(change));
    }
  }
  return result;
}

Diff diff(const Store& store, const std::string& before, const std::string& after,
          const Hooks& hooks, const DiffOptions& options) {
  Snapshot older = store.open(before, hooks);
  Snapshot newer = store.open(after, hooks);
  // This comes first, since two imports whose tensors are out of sight would seem to be equal.
  std::vector<ChangedValue> values = compare_values(older, newer);
  Diff result = compare_snapshots(older, newer, options.is_quick);
  result.values = std::move(values);
  result.modules = group_by_module(result.changed, options.depth);
  rank(result.changed);
  rank(result.modules);
  return result;
}

}  // namespace tensorcas
