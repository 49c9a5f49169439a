#include "store/write/delta_policy.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace tensorcas {
namespace {

// Costs are about the microseconds that one core takes to read and apply a delta of a full chunk.
// bench/series.py compares the slowest load with torch.load.
constexpr std::uint64_t kDenseCost = 120;
constexpr std::uint64_t kChainBudget = 2 * kDenseCost;
/// A base is chosen before the delta's size is known, so a delta may come out a little dearer.
constexpr std::uint64_t kChainLimit = kChainBudget + kChainBudget / 8;

bool is_sparse(const Slot& delta) { return 50 * std::uint64_t{delta.stored_size} <= delta.size; }

std::uint64_t cost_of(const Slot& delta) {
  const std::uint64_t per_mille =
      1000 * std::uint64_t{delta.stored_size} / std::max(delta.size, 1U);
  if (is_sparse(delta)) return 4 + per_mille;
  return per_mille < 300 ? kDenseCost : kChainBudget;
}

/// Of the deltas from the one with this number on.
std::uint64_t cost_of(const Location& chain, std::size_t first = 0) {
  std::uint64_t cost = 0;
  for (std::size_t i = first; i < chain.bases.size(); ++i) cost += cost_of(chain.at(i).slot);
  return cost;
}

std::int64_t generation_of(const Copy& copy) {
  return copy.slot.lineage ? copy.slot.lineage->generation : 0;
}

/// The ratio of the chain's whole copy stands for this chunk's, which spares encoding it twice.
std::uint64_t size_if_whole(const ParentChunk& base, const Slot& delta) {
  const Slot& whole = base.location.whole().slot;
  return std::uint64_t{whole.stored_size} * delta.size / std::max(whole.size, 1U);
}

/// A child's lineage, with the run as it stands before the child.
Lineage inherit(const ParentChunk& parent, Elements elements) {
  const Slot& slot = parent.location.copy.slot;
  Lineage lineage = slot.lineage.value_or(Lineage{.history = parent.address.first_word()});
  if (slot.base() == nullptr) {
    lineage.run_bytes = slot.stored_size;
    lineage.run_length = 1;
  }
  lineage.elements = elements;
  ++lineage.generation;
  return lineage;
}

}  // namespace

std::optional<ParentChunk> choose_base(const ParentChunk& parent, Elements elements,
                                       std::uint32_t most_depth) {
  const Location& chain = parent.location;
  const std::size_t whole = chain.bases.size();
  // A document's parent is only a similar one, and no closer than that one's base.
  if (whole == 0 || most_depth == 1 || elements.is_document()) return parent.ancestor(whole);
  // The new delta is expected to cost as much as the last one that it takes the place of.
  const auto fits_on = [&](std::size_t base, std::uint32_t depth) {
    const Slot& like = chain.at(base > 0 ? base - 1 : 0).slot;
    return chain.at(base).slot.depth < depth &&
           cost_of(chain, base) + cost_of(like) <= kChainBudget;
  };
  if (is_sparse(chain.copy.slot)) {
    // The chains of one snapshot end in different saves, so that none has to store all chunks
    // whole.
    constexpr std::uint32_t kStagger = 9;
    const std::uint32_t depth = kMostDepth - chain.copy.slot.lineage->history % kStagger;
    return fits_on(0, std::min(depth, most_depth)) ? std::optional(parent) : std::nullopt;
  }
  // A base serves for about the root of twice its own age, which evens out the two levels' sizes.
  std::size_t base = 0;
  for (std::int64_t span = 1; base < whole; ++base) {
    const std::int64_t its_span = std::clamp<std::int64_t>(
        generation_of(chain.at(base)) - generation_of(chain.at(base + 1)), 1, UINT16_MAX);
    if (span * span <= 2 * its_span && fits_on(base, most_depth)) break;
    span += its_span;
  }
  return parent.ancestor(base);
}

bool may_rest_on(const Location& base, const Slot& delta) {
  return base.bases.empty() ||
         (base.copy.slot.depth < kMostDepth && cost_of(base) + cost_of(delta) <= kChainLimit);
}

Lineage lineage_of_whole(const ParentChunk& parent, Elements elements) {
  Lineage lineage = inherit(parent, elements);
  lineage.base = parent.location.address_at(parent.location.bases.size(), parent.address);
  lineage.run_bytes = lineage.run_length = 0;
  return lineage;
}

std::optional<Lineage> judge_delta(const ParentChunk& parent, const ParentChunk& base,
                                   const Slot& delta, Elements elements) {
  const std::uint64_t bytes = delta.stored_size + sizeof(Lineage);
  const std::uint64_t whole_bytes = size_if_whole(base, delta);
  if (bytes > whole_bytes - whole_bytes / 16) return std::nullopt;

  // Deltas grow as their base ages. A run's average is lowest if it ends when one exceeds it,
  // unless that one can be the base of much smaller ones.
  Lineage lineage = inherit(parent, elements);
  const bool is_a_good_base = !elements.is_document() && 2 * bytes < whole_bytes &&
                              cost_of(base.location) + cost_of(delta) + kDenseCost <= kChainBudget;
  if ((bytes * lineage.run_length > lineage.run_bytes && !is_a_good_base) ||
      lineage.run_length == std::numeric_limits<std::uint16_t>::max() ||
      !may_rest_on(base.location, delta)) {
    return lineage_of_whole(parent, elements);
  }
  lineage.base = base.address;
  lineage.run_bytes += bytes;
  ++lineage.run_length;
  return lineage;
}

bool has_stopped_growing(const ParentChunk& parent, const ParentChunk& base, const Slot& delta) {
  const Slot& last = parent.location.copy.slot;
  const Elements elements = delta.lineage->elements;
  const std::uint32_t number = delta.lineage->run_length - 1;
  if (elements.is_document() || last.base() == nullptr || *last.base() != base.address ||
      cost_of(delta) < kChainBudget || !std::has_single_bit(number)) {
    return false;
  }
  // If the values walk at random from the base, delta number n adds 0.7 / n bits to each element.
  const std::int64_t added_bits = 8 * (std::int64_t{delta.stored_size} - last.stored_size);
  return 5 * added_bits * number < 2 * std::int64_t{delta.size} / elements.width;
}

std::optional<Lineage> judge_fresh_start(const Address& child, const ParentChunk& base,
                                         const Slot& delta, double saved_bits) {
  constexpr double kSavesToPayOff = 4;
  const Elements elements = delta.lineage->elements;
  const double saved_bytes = saved_bits / elements.layout().bits() * delta.size;
  if (delta.stored_size + kSavesToPayOff * saved_bytes <=
      static_cast<double>(size_if_whole(base, delta))) {
    return std::nullopt;
  }
  return Lineage{.base = base.address, .history = child.first_word(), .elements = elements};
}

}  // namespace tensorcas
