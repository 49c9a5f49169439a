#include "store/gc/families.h"

#include <algorithm>

namespace tensorcas {
namespace {

using Objects = std::span<const Ledger::Object* const>;

/// Bounds the memory of recoding one.
constexpr std::size_t kMostMembers = 64;
/// A family is left alone if gaps account for less than this part of it, so that pruning the head
/// of a long series does not rewrite all the rest.
constexpr std::uint64_t kToleratedPart = 16;

constexpr std::uint32_t kAnySize = 0;

std::uint64_t total_footprint(Objects objects) {
  std::uint64_t bytes = 0;
  for (const Ledger::Object* object : objects) bytes += footprint(object->slot);
  return bytes;
}

auto age_of(const Ledger::Object* object) {
  const auto& lineage = object->slot.lineage;
  return std::tuple(lineage ? lineage->generation : 0, object->pack.added, object->address);
}

auto location_of(const Family& family) {
  const Ledger::Object& last = *family.members.back();
  return std::tuple(last.pack.added, last.pack.ref().id, last.slot.offset);
}

std::optional<Family> if_gapped(Objects members, const Selection& selection) {
  Family family{{members.begin(), members.end()}};
  std::uint64_t needlessly_whole = 0;
  for (const Ledger::Object* member : members) {
    const auto& lineage = member->slot.lineage;
    if (!lineage || selection.is_named(lineage->base)) continue;
    if (member->slot.base() != nullptr) {
      const Ledger::Object* base = selection.keepers().at(lineage->base).copy;
      if (std::ranges::count(family.dead_bases, base) == 0) family.dead_bases.push_back(base);
    } else if (member != members.front()) {
      needlessly_whole += footprint(member->slot);
    }
  }
  const std::uint64_t at_stake = needlessly_whole + total_footprint(family.dead_bases);
  if (at_stake <= family.bytes() / kToleratedPart) return std::nullopt;
  return family;
}

/// The first member becomes a base, and stays in its family.
EncodedObject as_first(const Ledger::Object& delta, ByteSpan bytes, Lineage lineage,
                       ObjectEncoder& encoder) {
  EncodedObject object = encoder.whole(delta.address, Form::kChunk, bytes, lineage.elements);
  lineage.run_bytes = lineage.run_length = 0;
  object.entry.slot.lineage = lineage;
  return object;
}

}  // namespace

std::uint64_t Family::bytes() const {
  return total_footprint(members) + total_footprint(dead_bases);
}

std::vector<Family> gapped_families(const Selection& selection) {
  std::map<std::pair<std::uint64_t, std::uint32_t>, std::vector<const Ledger::Object*>> all;
  for (const auto& [address, keeper] : selection.keepers()) {
    const Slot& slot = keeper.copy->slot;
    if (keeper.is_named && slot.lineage)
      all[{slot.lineage->family, slot.lineage->elements.is_document() ? kAnySize : slot.size}]
          .push_back(keeper.copy);
  }
  for (const auto& [address, keeper] : selection.keepers()) {
    const Slot& slot = keeper.copy->slot;
    if (!keeper.is_named || slot.lineage || slot.form != Form::kChunk) continue;
    auto founded = all.find({address.first_word(), slot.size});
    if (founded == all.end()) founded = all.find({address.first_word(), kAnySize});
    if (founded != all.end()) founded->second.push_back(keeper.copy);
  }

  std::vector<Family> gapped;
  for (auto& [key, members] : all) {
    std::ranges::sort(members, {}, age_of);
    for (Objects rest = members; !rest.empty();) {
      const Objects some = rest.first(std::min(rest.size(), kMostMembers));
      rest = rest.subspan(some.size());
      if (auto family = if_gapped(some, selection)) gapped.push_back(std::move(*family));
    }
  }
  std::ranges::sort(gapped, {}, location_of);
  return gapped;
}

Recoding recode(const Family& family, const Selection& selection, Crew::Tools& tools) {
  Recoding recoding{.superseded = family.dead_bases};
  std::uint64_t written = 0;
  ParentChunk parent;
  Copy base;
  Bytes base_bytes;
  for (const Ledger::Object* member : family.members) {
    const ByteSpan bytes = selection.read(*member, tools.reader).second;
    const Lineage lineage = member->slot.lineage.value_or(Lineage{});
    Slot slot = member->slot;
    std::optional<EncodedObject> anew;
    if (member != family.members.front()) {
      anew = tools.encoder.after(parent, base_bytes, member->address, bytes, lineage.elements);
    } else if (slot.base() != nullptr) {
      anew = as_first(*member, bytes, lineage, tools.encoder);
    }
    if (anew && (anew->entry.slot.base() != nullptr || slot.base() != nullptr)) {
      slot = anew->entry.slot;
      written += footprint(slot);
      recoding.copies.emplace_back(anew->entry, Bytes(anew->bytes.begin(), anew->bytes.end()));
      recoding.superseded.push_back(member);
    }

    parent = {member->address, {Copy{.slot = slot}}};
    if (slot.base() != nullptr) {
      parent.source.base = base;
    } else {
      base = parent.source.copy;
      base_bytes.assign(bytes.begin(), bytes.end());
    }
  }
  const std::uint64_t margin = family.bytes() / (2 * kToleratedPart);
  return written + margin < total_footprint(recoding.superseded) ? recoding : Recoding{};
}

}  // namespace tensorcas
