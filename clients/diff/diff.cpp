#include "tensorcas/diff.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "clients/diff/numbers.h"
#include "clients/files/recipe.h"
#include "clients/structure/structure.h"
#include "clients/structure/values.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

class Comparison {
 public:
  Comparison(Reader& reader, const StoredTensor& before, const StoredTensor& after)
      : reader_(reader),
        sides_{{{before, Values(reader, before), Numbers::of(before.layout.dtype)},
                {after, Values(reader, after), Numbers::of(after.layout.dtype)}}},
        same_dtype_(before.layout.dtype == after.layout.dtype),
        numeric_(sides_[0].numbers.decode != nullptr && sides_[1].numbers.decode != nullptr &&
                 sides_[0].numbers.parts == sides_[1].numbers.parts) {}

  void run(ChangedTensor& result) {
    if (result.before.shape != result.after.shape || !(same_dtype_ || numeric_)) return;
    result.compared = true;
    result.elements = sides_[0].values.size() / sides_[0].width();
    if (numeric_) result.largest_difference = 0;

    const std::uint64_t step = std::max<std::uint64_t>(kChunkSize / sides_[0].width(), 1);
    const std::vector<bool> equal = equal_chunks();
    const auto differs = [&](std::uint64_t at) {
      return at / step >= equal.size() || !equal[at / step];
    };
    for (std::uint64_t first = 0, end = 0; first < result.elements; first = end) {
      end = first + step;
      if (!differs(first)) continue;
      while (end < result.elements && differs(end) &&
             (end - first) * sides_[0].width() < Values::kWindow)
        end += step;
      compare(first, std::min(end, result.elements), result);
    }
  }

 private:
  struct Side {
    const StoredTensor& tensor;
    Values values;
    Numbers numbers;
    Bytes window{};

    std::size_t width() const { return tensor.layout.dtype.size; }
    double part(std::uint64_t element, std::uint32_t k) const {
      return numbers.decode(&window[element * width() + k * width() / numbers.parts]);
    }
  };

  std::vector<bool> equal_chunks() {
    if (!same_dtype_ || kChunkSize % sides_[0].width() != 0 || !sides_[0].values.is_verbatim() ||
        !sides_[1].values.is_verbatim()) {
      return {};
    }
    const std::vector<Node> storages =
        reader_.nodes({{sides_[0].tensor.storage, sides_[1].tensor.storage}});
    if (storages[0].kind != "storage" || storages[1].kind != "storage") return {};  // Sharded.
    std::vector<bool> equal(std::min(storages[0].children.size(), storages[1].children.size()));
    for (std::size_t i = 0; i < equal.size(); ++i)
      equal[i] = storages[0].children[i] == storages[1].children[i];
    return equal;
  }

  void compare(std::uint64_t first, std::uint64_t end, ChangedTensor& result) {
    for (Side& side : sides_) {
      side.window.resize((end - first) * side.width());
      side.values.read(first * side.width(), side.window);
    }
    const auto& [before, after] = sides_;
    double largest = result.largest_difference.value_or(0);
    for (std::uint64_t i = 0; i < end - first; ++i) {
      const std::size_t width = before.width();
      if (same_dtype_ &&
          std::memcmp(&before.window[i * width], &after.window[i * width], width) == 0)
        continue;
      double distance = 0;
      bool was_nan = false;
      bool is_nan = false;
      for (std::uint32_t k = 0; numeric_ && k < before.numbers.parts; ++k) {
        const double was = before.part(i, k);
        const double is = after.part(i, k);
        was_nan = was_nan || std::isnan(was);
        is_nan = is_nan || std::isnan(is);
        if (was != is) distance = k == 0 ? std::abs(is - was) : std::hypot(distance, is - was);
      }
      if (!was_nan && !is_nan) largest = std::max(largest, distance);
      result.new_nans += is_nan && !was_nan ? 1 : 0;
      result.changed_elements += same_dtype_ || (distance != 0 && !(was_nan && is_nan)) ? 1 : 0;
    }
    if (numeric_) result.largest_difference = largest;
  }

  Reader& reader_;
  std::array<Side, 2> sides_;
  bool same_dtype_;
  bool numeric_;
};

/// Without this, two imports whose tensors are out of sight would seem to be equal.
void check_comparable(Snapshot& older, Snapshot& newer) {
  bool has_bare_import = false;
  for (Snapshot* snapshot : {&older, &newer}) {
    if (!snapshot->entries().empty() || !files::Recipe::of(*snapshot)) continue;
    has_bare_import = true;
    try {
      const structure::Structure loadable(*snapshot);
    } catch (FormatError& error) {
      error.add_context("cannot compare " + quote(snapshot->record().name.text));
      throw;
    }
  }
  if (has_bare_import && older.entries().empty() && newer.entries().empty() &&
      older.structure() != newer.structure()) {
    throw FormatError(quote(older.record().name.text) + " and " + quote(newer.record().name.text) +
                      " hold no tensors to compare; load both and compare their values");
  }
}

}  // namespace

Diff diff(const Store& store, const std::string& before, const std::string& after,
          const Hooks& hooks) {
  Snapshot older = store.open(before, hooks);
  Snapshot newer = store.open(after, hooks);
  check_comparable(older, newer);
  std::multimap<KeyPath, std::size_t> unpaired;
  for (std::size_t i = 0; i < older.entries().size(); ++i)
    unpaired.emplace(older.entries()[i].key, i);

  Diff result;
  std::vector<std::size_t> in_older;
  std::vector<std::size_t> in_newer;
  for (std::size_t i = 0; i < newer.entries().size(); ++i) {
    const Entry& entry = newer.entries()[i];
    const auto match = unpaired.lower_bound(entry.key);
    if (match == unpaired.end() || match->first != entry.key) {
      result.added.push_back(entry.key);
    } else if (const std::size_t twin = unpaired.extract(match).mapped();
               older.entries()[twin].tensor == entry.tensor) {
      ++result.unchanged;
    } else {
      in_older.push_back(twin);
      in_newer.push_back(i);
    }
  }
  for (const auto& [key, entry] : unpaired) result.removed.push_back(key);

  const std::vector<StoredTensor> was = older.tensors(in_older);
  const std::vector<StoredTensor> is = newer.tensors(in_newer);
  for (std::size_t i = 0; i < was.size(); ++i) {
    ChangedTensor change{newer.entries()[in_newer[i]].key, was[i].layout, is[i].layout};
    Comparison(newer.reader(), was[i], is[i]).run(change);
    if (change.compared && change.changed_elements == 0 &&
        change.before.dtype == change.after.dtype) {
      ++result.unchanged;  // Only its strides or its place in a storage differ.
    } else {
      result.changed.push_back(std::move(change));
    }
  }
  return result;
}

}  // namespace tensorcas
