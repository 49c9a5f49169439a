#pragma once

#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {

/// One rank's share of each flat tensor.
inline std::vector<ShardToSave> shards_of(const State& state, std::int64_t rank,
                                          std::int64_t ranks) {
  std::vector<ShardToSave> shards;
  for (const auto& [key, tensor, device] : tensors_of(state)) {
    const auto& [layout, storage] = tensor;
    const std::int64_t begin = layout.shape[0] * rank / ranks;
    const std::int64_t size = layout.shape[0] * (rank + 1) / ranks - begin;
    const auto* first = static_cast<const std::byte*>(storage.data) + begin * layout.dtype.size;
    shards.push_back({key,
                      layout.dtype,
                      layout.shape,
                      {{begin}, {size}},
                      {first, static_cast<std::uint64_t>(size) * layout.dtype.size}});
  }
  return shards;
}

/// The parts of a snapshot, written and not yet joined.
struct Parts {
  Parts(std::span<const Store> ranks, const std::string& name, const State& state) {
    for (const Store& store : ranks) {
      parts.push_back(
          store.save_part(name, shards_of(state, std::ssize(parts), std::ssize(ranks))));
      receipts.push_back(parts.back().receipt());
    }
  }

  std::vector<Part> parts;
  std::vector<Bytes> receipts;
};

inline SaveResult save_in_parts(std::span<const Store> ranks, const std::string& name,
                                const State& state) {
  return ranks.front().join(name, Parts(ranks, name, state).receipts);
}

}  // namespace tensorcas::test
