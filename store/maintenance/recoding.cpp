#include "store/maintenance/recoding.h"

#include <algorithm>

namespace tensorcas {
namespace {

using Objects = std::span<const StoredCopy* const>;

/// Bounds the memory of recoding one. A history is cut before a whole copy, if one comes soon
/// enough.
constexpr std::size_t kMostMembers = 64;
/// A history is left alone if gaps account for less than this part of it, so that pruning the head
/// of a long series does not rewrite all the rest.
constexpr std::uint64_t kToleratedPart = 16;

constexpr std::uint32_t kAnySize = 0;

std::uint64_t total_size_in_pack(Objects objects) {
  std::uint64_t bytes = 0;
  for (const StoredCopy* object : objects) bytes += size_in_pack(object->slot());
  return bytes;
}

/// Equal for the members of one history, of which the first may have no lineage.
std::pair<std::uint64_t, std::uint32_t> history_of(const StoredCopy* copy) {
  return {copy->ancestry->history, copy->ancestry->elements.is_document() ? kAnySize : copy->size};
}

auto age_of(const StoredCopy* copy) {
  return std::tuple(copy->ancestry != nullptr ? copy->ancestry->generation : 0, copy->pack.added,
                    copy->address);
}

auto location_of(const ChunkHistory& history) {
  const StoredCopy& last = *history.members.back();
  return std::tuple(last.pack.added, last.pack.ref.id, last.slot().offset);
}

std::optional<ChunkHistory> if_gapped(Objects members, const GcPlan& plan) {
  ChunkHistory history{{members.begin(), members.end()}};
  std::uint64_t needlessly_whole = 0;
  for (const StoredCopy* member : members) {
    if (member->depth == 0 && member != members.front() && member->ancestry != nullptr &&
        !plan.is_named(*member->ancestry->base)) {
      needlessly_whole += size_in_pack(member->slot());
    }
    for (const StoredCopy* link = member; link->depth > 0;) {
      link = plan.copy_of(*link->base());
      if (std::ranges::count(history.dead_bases, link) != 0) break;
      if (!plan.is_named(link->address)) history.dead_bases.push_back(link);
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
  std::vector<const StoredCopy*> descendants;
  std::vector<const StoredCopy*> founders;
  for (const StoredCopy& copy : plan.log().objects()) {
    if (copy.form != Form::kChunk || plan.copy_of(copy.address) != &copy ||
        !plan.is_named(copy.address))
      continue;
    (copy.ancestry != nullptr ? descendants : founders).push_back(&copy);
  }
  if (descendants.empty()) return {};
  const auto first_word = [](const StoredCopy* copy) { return copy->address.first_word(); };
  std::ranges::sort(descendants, {}, history_of);
  std::ranges::sort(founders, {}, first_word);

  std::vector<ChunkHistory> gapped;
  for (auto next = descendants.begin(); next != descendants.end();) {
    const auto key = history_of(*next);
    std::vector<const StoredCopy*> members;
    for (; next != descendants.end() && history_of(*next) == key; ++next) members.push_back(*next);
    for (const StoredCopy* founder :
         std::ranges::equal_range(founders, key.first, {}, first_word)) {
      if (key.second == kAnySize || key.second == founder->size) members.push_back(founder);
    }
    std::ranges::sort(members, {}, age_of);
    for (Objects rest = members; !rest.empty();) {
      std::size_t count = std::min(rest.size(), kMostMembers);
      while (count < std::min(rest.size(), 2 * kMostMembers) && rest[count]->depth > 0) ++count;
      const Objects some = rest.first(count);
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
  std::vector<Bytes> chain;  // The bytes of the parent's ancestors, the whole one first.
  for (const StoredCopy* member : history.members) {
    const ByteSpan bytes = plan.read(*member, worker.reader).decoded;
    Lineage lineage = member->slot().lineage.value_or(Lineage{});
    const auto base = parent ? choose_base(*parent, lineage.elements) : std::nullopt;
    Slot slot = member->slot();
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
    if (base || slot.base() != nullptr) {
      const auto base_of = [&](std::size_t /*job*/) {
        const Bytes& its_bytes = chain[base->location.bases.size()];
        return std::optional(ConstBuffer{its_bytes.data(), its_bytes.size()});
      };
      const auto parent_of = [&](std::size_t /*job*/) {
        return std::optional(ConstBuffer{chain.back().data(), chain.back().size()});
      };
      worker.encoder.encode(
          {{{member->address, Form::kChunk, bytes, lineage.elements, parent, base}}}, base_of,
          keep_if_changed, parent_of);
    }

    const Copy copy{.slot = slot};
    parent =
        ParentChunk{member->address, slot.depth > 0 ? base->location.under(copy) : Location{copy}};
    chain.resize(parent->location.bases.size() + 1);
    chain.back().assign(bytes.begin(), bytes.end());
  }
  const std::uint64_t margin = history.bytes() / (2 * kToleratedPart);
  return written + margin < total_size_in_pack(recoding.superseded) ? recoding : Recoding{};
}

}  // namespace tensorcas
