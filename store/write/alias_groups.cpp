#include "store/write/alias_groups.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "store/device/copy_path.h"
#include "support/large_vector.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

/// Union-find, in which the smallest member stands for its set.
class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  std::size_t find(std::size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  void join(std::size_t a, std::size_t b) {
    a = find(a);
    b = find(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

 private:
  std::vector<std::size_t> parents_;
};

std::uintptr_t base_of(const ConstTensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.storage.data);
}

DisjointSets sharing_among(std::span<const TensorToSave> tensors) {
  struct Span {
    Device device;
    std::uintptr_t begin, end;
    std::size_t tensor;
    auto operator<=>(const Span&) const = default;
  };
  DisjointSets sets(tensors.size());
  std::vector<Span> spans;
  std::vector<Span> storages;  // The first byte of each, which is enough to tell them apart.
  reserve_large(spans, tensors.size());
  reserve_large(storages, tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const ConstTensor& tensor = tensors[i].tensor;
    check_bounds(tensors[i].key, tensor.layout, tensor.storage.size);
    if (const std::uint64_t extent = tensor.layout.extent(); extent > 0) {
      const std::uintptr_t begin = base_of(tensor) + tensor.layout.offset;
      spans.push_back({tensor.storage.device, begin, begin + extent, i});
      storages.push_back({tensor.storage.device, base_of(tensor), base_of(tensor) + 1, i});
    }
  }
  const auto join_overlapping = [&](std::vector<Span>& all) {
    std::sort(all.begin(), all.end());
    for (std::size_t i = 1; i < all.size(); ++i) {
      if (all[i].device == all[i - 1].device && all[i].begin < all[i - 1].end) {
        sets.join(all[i].tensor, all[i - 1].tensor);
        all[i].end = std::max(all[i].end, all[i - 1].end);
      }
    }
  };
  join_overlapping(storages);
  join_overlapping(spans);
  return sets;
}

/// True for a flat buffer of parameters with padding, which can then stay on the fast path.
bool has_only_zeros_in_gaps(const ConstBuffer& storage, const Reach& reach, const Hooks& hooks) {
  // One copy takes about as long to start on a GPU as to move this much.
  constexpr std::uint64_t kNear = 64 << 10;
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  Bytes copy;
  for (std::uint64_t at = 0; at < storage.size; at += Reach::kWindowSize) {
    const auto gaps = reach.gaps({at, std::min(Reach::kWindowSize, storage.size - at)});
    for (std::size_t first = 0, i = 0; i < gaps.size(); ++i) {
      if (i + 1 < gaps.size() && gaps[i + 1].offset - gaps[i].end() < kNear) continue;
      const std::uint64_t begin = gaps[first].offset;
      copy.resize(gaps[i].end() - begin);
      copy_bytes({copy.data(), static_cast<const std::byte*>(storage.data) + begin, copy.size(),
                  storage.device, storage.stream},
                 hooks);
      for (; first <= i; ++first) {
        const auto gap = std::span(copy).subspan(gaps[first].offset - begin, gaps[first].size);
        if (!std::ranges::all_of(gap, is_zero)) return false;
      }
    }
  }
  return true;
}

/// Adds the members' storage to the groups, and makes their layouts relative to it.
void merge(std::span<const TensorToSave> tensors, std::span<const std::size_t> members,
           const Hooks& hooks, AliasGroups& groups) {
  std::vector<Layout>& layouts = groups.layouts;
  const ConstTensor& first = tensors[members.front()].tensor;
  const ConstTensor* lowest = &first;
  for (const std::size_t i : members) {
    if (base_of(tensors[i].tensor) < base_of(*lowest)) lowest = &tensors[i].tensor;
    if (!first.storage.device.is_cpu() &&
        tensors[i].tensor.storage.stream != first.storage.stream) {
      throw InvalidArgumentError(fmt::format(
          "{} and {} share memory but name different streams; give them the same one",
          quote(to_string(tensors[members.front()].key)), quote(to_string(tensors[i].key))));
    }
  }
  std::vector<Layout*> shifted;
  for (const std::size_t i : members) {
    layouts[i].offset += base_of(tensors[i].tensor) - base_of(*lowest);
    shifted.push_back(&layouts[i]);
  }
  const ByteRange range = trim(shifted);
  if (range.size > 0) check_buffer(lowest->storage.data, lowest->storage.size);
  const ConstBuffer bytes{static_cast<const std::byte*>(lowest->storage.data) + range.offset,
                          range.size, first.storage.device, first.storage.stream};
  const auto fills_it = [&](const Layout* each) {
    return each->extent() == bytes.size && each->is_dense();
  };
  if (bytes.size > 0 && std::ranges::none_of(shifted, fills_it)) {
    Reach reach(shifted);
    if (!has_only_zeros_in_gaps(bytes, reach, hooks)) {
      groups.masks.emplace(groups.storages.size(), std::move(reach));
    }
  }
  groups.storages.push_back({bytes, first.layout.dtype});
}

}  // namespace

AliasGroups find_alias_groups(std::span<const TensorToSave> tensors, const Hooks& hooks) {
  DisjointSets sets = sharing_among(tensors);
  AliasGroups groups;
  reserve_large(groups.layouts, tensors.size());
  reserve_large(groups.storages, tensors.size());
  std::uint32_t count = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::size_t first = sets.find(i);
    groups.group_of.push_back(first == i ? count++ : groups.group_of[first]);
    groups.layouts.push_back(tensors[i].tensor.layout);
  }
  const auto group_of = [&](std::size_t i) { return groups.group_of[i]; };
  std::vector<std::size_t> members(tensors.size());
  std::iota(members.begin(), members.end(), 0);
  std::ranges::stable_sort(members, {}, group_of);
  for (auto first = members.begin(), last = first; first != members.end(); first = last) {
    while (last != members.end() && group_of(*last) == group_of(*first)) ++last;
    merge(tensors, {first, last}, hooks, groups);
  }
  return groups;
}

}  // namespace tensorcas
