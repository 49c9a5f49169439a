#include "store/geometry/layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "store/geometry/gap_eraser.h"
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
  struct Reach {
    Device device;
    std::uintptr_t begin, end;
    std::size_t tensor;
    auto operator<=>(const Reach&) const = default;
  };
  DisjointSets sets(tensors.size());
  std::vector<Reach> reaches;
  std::map<std::pair<Device, std::uintptr_t>, std::size_t> storages;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const ConstTensor& tensor = tensors[i].tensor;
    check_bounds(tensors[i].key, tensor.layout, tensor.storage.size);
    if (const std::uint64_t extent = tensor.layout.extent(); extent > 0) {
      const std::uintptr_t begin = base_of(tensor) + tensor.layout.offset;
      reaches.push_back({tensor.storage.device, begin, begin + extent, i});
      sets.join(i, storages.try_emplace({tensor.storage.device, base_of(tensor)}, i).first->second);
    }
  }
  std::sort(reaches.begin(), reaches.end());
  for (std::size_t i = 1; i < reaches.size(); ++i) {
    if (reaches[i].device == reaches[i - 1].device && reaches[i].begin < reaches[i - 1].end) {
      sets.join(reaches[i].tensor, reaches[i - 1].tensor);
      reaches[i].end = std::max(reaches[i].end, reaches[i - 1].end);
    }
  }
  return sets;
}

/// Adds the members' storage to the groups, and makes their layouts relative to it.
void merge(std::span<const TensorToSave> tensors, std::span<const std::size_t> members,
           GapEraser& eraser, AliasGroups& groups) {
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
  ConstBuffer bytes{static_cast<const std::byte*>(lowest->storage.data) + range.offset, range.size,
                    first.storage.device, first.storage.stream};
  if (std::shared_ptr<void> copy = eraser.clean_copy(bytes, shifted)) {
    bytes = {groups.copies.emplace_back(std::move(copy)).get(), range.size};
  }
  groups.storages.push_back({bytes, first.layout.dtype});
}

}  // namespace

AliasGroups find_alias_groups(std::span<const TensorToSave> tensors, const Hooks& hooks) {
  DisjointSets sets = sharing_among(tensors);
  AliasGroups groups;
  std::vector<std::vector<std::size_t>> members;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::size_t first = sets.find(i);
    if (first == i) members.emplace_back();
    groups.group_of.push_back(first == i ? static_cast<std::uint32_t>(members.size() - 1)
                                         : groups.group_of[first]);
    members[groups.group_of.back()].push_back(i);
    groups.layouts.push_back(tensors[i].tensor.layout);
  }
  GapEraser eraser(hooks);
  for (const auto& group : members) merge(tensors, group, eraser, groups);
  groups.downloaded_bytes = eraser.downloaded_bytes();
  return groups;
}

}  // namespace tensorcas
