#include "store/maintenance/recoding.h"

#include <algorithm>

namespace tensorcas {
namespace {

using Objects = std::span<const ReplayedLog::Object* const>;

/// Bounds the memory of recoding one.
constexpr std::size_t kMostMembers = 64;
/// A history is left alone if gaps account for less than this part of it, so that pruning the head
/// of a long series does not rewrite all the rest.
constexpr std::uint64_t kToleratedPart = 16;

constexpr std::uint32_t kAnySize = 0;

std::uint64_t total_size_in_pack(Objects objects) {
  std::uint64_t bytes = 0;
  for (const ReplayedLog::Object* object : objects) bytes += size_in_pack(object->slot);
  return bytes;
}

auto age_of(const ReplayedLog::Object* object) {
  const auto& lineage = object->slot.lineage;
  return std::tuple(lineage ? lineage->generation : 0, object->pack.added, object->address);
}

auto location_of(const ChunkHistory& history) {
  const ReplayedLog::Object& last = *history.members.back();
  return std::tuple(last.pack.added, last.pack.ref.id, last.slot.offset);
}

std::optional<ChunkHistory> if_gapped(Objects members, const GcPlan& plan) {
  ChunkHistory history{{members.begin(), members.end()}};
  std::uint64_t needlessly_whole = 0;
  for (const ReplayedLog::Object* member : members) {
    const auto& lineage = member->slot.lineage;
    if (!lineage || plan.is_named(lineage->base)) continue;
    if (member->slot.base() != nullptr) {
      const ReplayedLog::Object* base = plan.objects().at(lineage->base).copy;
      if (std::ranges::count(history.dead_bases, base) == 0) history.dead_bases.push_back(base);
    } else if (member != members.front()) {
      needlessly_whole += size_in_pack(member->slot);
    }
  }
  const std::uint64_t at_stake = needlessly_whole + total_size_in_pack(history.dead_bases);
  if (at_stake <= history.bytes() / kToleratedPart) return std::nullopt;
  return history;
}

}  // namespace

std::uint64_t ChunkHistory::bytes() const {
  return total_size_in_pack(members) + total_size_in_pack(dead_bases);
}

std::vector<ChunkHistory> histories_to_recode(const GcPlan& plan) {
  std::map<std::pair<std::uint64_t, std::uint32_t>, std::vector<const ReplayedLog::Object*>> all;
  for (const auto& [address, object] : plan.objects()) {
    const Slot& slot = object.copy->slot;
    if (object.is_named && slot.lineage)
      all[{slot.lineage->history, slot.lineage->elements.is_document() ? kAnySize : slot.size}]
          .push_back(object.copy);
  }
  for (const auto& [address, object] : plan.objects()) {
    const Slot& slot = object.copy->slot;
    if (!object.is_named || slot.lineage || slot.form != Form::kChunk) continue;
    auto founded = all.find({address.first_word(), slot.size});
    if (founded == all.end()) founded = all.find({address.first_word(), kAnySize});
    if (founded != all.end()) founded->second.push_back(object.copy);
  }

  std::vector<ChunkHistory> gapped;
  for (auto& [key, members] : all) {
    std::ranges::sort(members, {}, age_of);
    for (Objects rest = members; !rest.empty();) {
      const Objects some = rest.first(std::min(rest.size(), kMostMembers));
      rest = rest.subspan(some.size());
      if (auto history = if_gapped(some, plan)) gapped.push_back(std::move(*history));
    }
  }
  std::ranges::sort(gapped, {}, location_of);
  return gapped;
}

Recoding recode(const ChunkHistory& history, const GcPlan& plan, ThreadPool::Worker& worker) {
  Recoding recoding{.superseded = history.dead_bases};
  std::uint64_t written = 0;
  std::optional<ParentChunk> parent;
  Copy base;
  Bytes base_bytes;
  for (const ReplayedLog::Object* member : history.members) {
    const ByteSpan bytes = plan.read(*member, worker.reader).second;
    Lineage lineage = member->slot.lineage.value_or(Lineage{});
    Slot slot = member->slot;
    const auto keep_if_changed = [&](std::size_t /*job*/, const EncodedObject& anew) {
      if (anew.entry.slot.base() == nullptr && slot.base() == nullptr) return;
      slot = anew.entry.slot;
      if (!parent) {  // The first member becomes a base, and stays in its history.
        lineage.run_bytes = lineage.run_length = 0;
        slot.lineage = lineage;
      }
      written += size_in_pack(slot);
      recoding.copies.emplace_back(PackEntry{member->address, slot}, copy_of(anew.bytes));
      recoding.superseded.push_back(member);
    };
    if (parent || slot.base() != nullptr) {
      const auto base_of = [&](std::size_t /*job*/) {
        return std::optional(ConstBuffer{base_bytes.data(), base_bytes.size()});
      };
      worker.encoder.encode({{{member->address, Form::kChunk, bytes, lineage.elements, parent}}},
                            base_of, keep_if_changed);
    }

    parent = ParentChunk{member->address, {Copy{.slot = slot}}};
    if (slot.base() != nullptr) {
      parent->location.base = base;
    } else {
      base = parent->location.copy;
      base_bytes.assign(bytes.begin(), bytes.end());
    }
  }
  const std::uint64_t margin = history.bytes() / (2 * kToleratedPart);
  return written + margin < total_size_in_pack(recoding.superseded) ? recoding : Recoding{};
}

}  // namespace tensorcas
