#include "tensorcas/replicas.h"

#include <fmt/format.h>

#include <map>

#include "support/wire.h"
#include "tensorcas/display.h"
#include "tensorcas/hash.h"

namespace tensorcas::capture {
namespace {

/// Each word of a checksum has 40 bits, so that the sum of millions of them cannot overflow.
constexpr std::uint64_t kWordMask = (std::uint64_t{1} << 40) - 1;

using Words = std::array<std::uint64_t, 4>;

Words claim_of(std::uint32_t rank, const std::string& key, const ShortDigest& digest) {
  return std::bit_cast<Words>(blake3(WireWriter().put(rank).put(digest).text(key).bytes()));
}

/// One tensor, as each rank of its set has it.
struct Copies {
  std::string key;
  const Ranks* set;
  std::map<std::uint32_t, ShortDigest> by_rank{};
};

std::optional<OddReplica> find_odd(const Copies& copies) {
  const auto digest_on = [&](std::uint32_t rank) {
    const auto found = copies.by_rank.find(rank);
    return found != copies.by_rank.end() ? found->second : ShortDigest{};
  };
  std::map<ShortDigest, std::size_t> votes;
  for (const std::uint32_t rank : *copies.set) ++votes[digest_on(rank)];
  if (votes.size() <= 1) return std::nullopt;
  const auto count = [](const auto& each) { return each.second; };
  const auto most = *std::ranges::max_element(votes, {}, count);
  OddReplica odd{.key = copies.key,
                 .has_majority = std::ranges::count(votes, most.second, count) == 1};
  for (const std::uint32_t rank : *copies.set) {
    if (!odd.has_majority || digest_on(rank) != most.first) odd.ranks.push_back(rank);
  }
  return odd;
}

}  // namespace

ReplicaCheck::ReplicaCheck(std::span<const Replica> tensors, std::vector<Ranks> sets,
                           std::uint32_t rank, const Hooks& hooks)
    : sets_(std::move(sets)), rank_(rank) {
  for (Ranks& set : sets_) {
    std::ranges::sort(set);
    if (!std::ranges::binary_search(set, rank) || std::ranges::adjacent_find(set) != set.end())
      throw InvalidArgumentError(fmt::format("each set must hold rank {}, and none twice", rank));
  }
  std::vector<ConstTensor> values;
  for (const auto& [key, tensor, set] : tensors) {
    if (set >= sets_.size())
      throw InvalidArgumentError(quote(key) + " names a set of ranks that was not given");
    values.push_back(tensor);
  }
  const std::vector<Address> digests = PendingDigests(values, 0, hooks).get();
  std::map<std::string, int> uses;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string& key = tensors[i].key;
    const int use = ++uses[key];
    items_.push_back(
        {use == 1 ? key : fmt::format("{}#{}", key, use), tensors[i].set, shortened(digests[i])});
  }
}

ReplicaCheck::Checksum ReplicaCheck::checksum() const {
  // The ranks of a set form a ring. Each adds what it has, and takes away what the next one would
  // add if it had the same. So the terms cancel only if all have the same.
  Checksum sum{};
  for (const auto& [key, set, digest] : items_) {
    const auto next = std::ranges::upper_bound(sets_[set], rank_);
    const Words ours = claim_of(rank_, key, digest);
    const Words theirs = claim_of(next != sets_[set].end() ? *next : sets_[set][0], key, digest);
    for (std::size_t i = 0; i < sum.size(); ++i)
      sum[i] = static_cast<std::int64_t>((sum[i] + ours[i] - theirs[i]) & kWordMask);
  }
  return sum;
}

bool ReplicaCheck::all_agree(const Checksum& sum) {
  return std::ranges::all_of(sum, [](std::uint64_t word) { return (word & kWordMask) == 0; });
}

Bytes ReplicaCheck::listing() const {
  WireWriter out;
  out.put(rank_).count(sets_.size());
  for (const Ranks& set : sets_) out.array<std::uint32_t>(set);
  for (const auto& [key, set, digest] : items_) out.text(key).put(set).put(digest);
  return out.take();
}

std::vector<OddReplica> ReplicaCheck::compare(std::span<const Bytes> listings) {
  std::map<Ranks, std::map<std::string, std::size_t>> positions;
  std::vector<Copies> all;
  for (const Bytes& listing : listings) {
    WireReader in(listing, "a rank's list of digests");
    const auto rank = in.get<std::uint32_t>();
    std::vector<decltype(positions)::iterator> sets;
    for (auto count = in.get<std::uint32_t>(); count > 0; --count)
      sets.push_back(positions.try_emplace(in.array<std::uint32_t>()).first);
    while (!in.at_end()) {
      std::string key = in.text();
      const auto set = in.get<std::uint32_t>();
      in.expect(set < sets.size(), "it names an unknown set of ranks");
      const auto [position, is_new] = sets[set]->second.try_emplace(key, all.size());
      if (is_new) all.push_back({std::move(key), &sets[set]->first});
      all[position->second].by_rank[rank] = in.get<ShortDigest>();
    }
  }
  std::vector<OddReplica> odd;
  for (const Copies& copies : all) {
    if (auto found = find_odd(copies)) odd.push_back(std::move(*found));
  }
  return odd;
}

std::string describe(std::span<const OddReplica> odd) {
  constexpr std::size_t kMostTensors = 3;
  constexpr std::size_t kMostRanks = 8;
  std::string text;
  for (const auto& [key, ranks, has_majority] : odd.first(std::min(odd.size(), kMostTensors))) {
    text += text.empty() ? "" : "; ";
    text += ranks.size() == 1 ? "rank " : "ranks ";
    for (std::size_t i = 0; i < std::min(ranks.size(), kMostRanks); ++i)
      text += fmt::format("{}{}", i > 0 ? ", " : "", ranks[i]);
    if (ranks.size() > kMostRanks) text += fmt::format(" and {} more", ranks.size() - kMostRanks);
    text += fmt::format(" differ{} from {} in {}", ranks.size() == 1 ? "s" : "",
                        has_majority ? "the others" : "each other", quote(key));
  }
  if (odd.size() > kMostTensors) text += fmt::format("; {} tensors differ in all", odd.size());
  return text;
}

}  // namespace tensorcas::capture
