#include "kernels/cpu/blake3.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "kernels/blake3_spec.h"
#include "kernels/cpu/blake3_simd.h"
#include "support/parallel.h"

namespace tensorcas::kernels {
namespace {

static_assert(std::endian::native == std::endian::little);

#include "kernels/blake3_compress.inc"

constexpr std::size_t kLeavesPerChunk = kChunkSize / kLeafSize;

ChainingValue hash_leaf(ByteSpan leaf, std::uint64_t index, const Blake3Mode& mode,
                        std::uint32_t root) {
  std::uint32_t cv[8];
  std::memcpy(cv, mode.key.data(), sizeof cv);
  std::uint32_t flags = kLeafStart;
  do {
    const auto length = static_cast<std::uint32_t>(std::min<std::size_t>(leaf.size(), kBlockSize));
    std::uint32_t block[16] = {};
    std::copy_n(leaf.data(), length, reinterpret_cast<std::byte*>(block));
    leaf = leaf.subspan(length);
    if (leaf.empty()) flags |= kLeafEnd | root;
    compress<ScalarOps>(cv, block, static_cast<std::uint32_t>(index),
                        static_cast<std::uint32_t>(index >> 32), length, flags | mode.flags);
    flags = 0;
  } while (!leaf.empty());
  return std::bit_cast<ChainingValue>(cv);
}

ChainingValue hash_parent(const ChainingValue& left, const ChainingValue& right,
                          const Blake3Mode& mode, std::uint32_t root) {
  std::uint32_t cv[8];
  std::uint32_t block[16];
  std::memcpy(cv, mode.key.data(), sizeof cv);
  std::memcpy(block, left.data(), sizeof left);
  std::memcpy(block + 8, right.data(), sizeof right);
  compress<ScalarOps>(cv, block, 0U, 0U, kBlockSize, kParent | root | mode.flags);
  return std::bit_cast<ChainingValue>(cv);
}

ChainingValue reference_tree(ByteSpan input, std::uint64_t first_leaf, const Blake3Mode& mode,
                             std::uint32_t root) {
  if (input.size() <= kLeafSize) return hash_leaf(input, first_leaf, mode, root);
  const std::size_t left = std::bit_floor(input.size() - 1);
  return hash_parent(reference_tree(input.first(left), first_leaf, mode, 0),
                     reference_tree(input.subspan(left), first_leaf + left / kLeafSize, mode, 0),
                     mode, root);
}

/// Pairing neighbours level by level, with an odd one carried up, builds BLAKE3's left-full tree.
ChainingValue merge(std::span<ChainingValue> level, const Blake3Mode& mode, std::uint32_t root) {
  while (level.size() > 2) {
    const std::size_t pairs = level.size() / 2;
    hash_parents(level.data(), pairs, mode, level.data());
    if (level.size() % 2 == 1) level[pairs] = level.back();
    level = level.first(level.size() - pairs);
  }
  return hash_parent(level[0], level[1], mode, root);
}

/// Hashes at most kChunkSize bytes.
ChainingValue hash_subtree(ByteSpan input, std::uint64_t first_leaf, const Blake3Mode& mode,
                           std::uint32_t root) {
  if (input.size() <= kLeafSize) return hash_leaf(input, first_leaf, mode, root);
  std::array<ChainingValue, kLeavesPerChunk> leaves;
  std::size_t count = input.size() / kLeafSize;
  hash_leaves(input.data(), count, first_leaf, mode, leaves.data());
  if (const ByteSpan rest = input.subspan(count * kLeafSize); !rest.empty()) {
    leaves[count] = hash_leaf(rest, first_leaf + count, mode, 0);
    ++count;
  }
  return merge({leaves.data(), count}, mode, root);
}

}  // namespace

Blake3Mode Blake3Mode::plain() {
  Blake3Mode mode{};
  for (int i = 0; i < 8; ++i) mode.key[i] = initial_word(i);
  return mode;
}

Blake3Mode Blake3Mode::derive_key(std::string_view context) {
  const Blake3Mode context_mode{plain().key, kDeriveKeyContext};
  return {reference_tree(std::as_bytes(std::span(context)), 0, context_mode, kRoot),
          kDeriveKeyMaterial};
}

Address blake3(ByteSpan input, const Blake3Mode& mode, int threads) {
  if (input.size() <= kChunkSize) {
    return std::bit_cast<Address>(hash_subtree(input, 0, mode, kRoot));
  }
  constexpr std::size_t kChunksPerTask = 8;
  std::vector<ChainingValue> subtrees(chunk_count(input.size()));
  parallel_ranges(subtrees.size(), kChunksPerTask, threads, [&](IndexRange range, int /*worker*/) {
    for (std::size_t i = range.begin; i < range.end; ++i) {
      const ByteSpan rest = input.subspan(i * kChunkSize);
      subtrees[i] =
          hash_subtree(rest.first(std::min(rest.size(), kChunkSize)), i * kLeavesPerChunk, mode, 0);
    }
  });
  return std::bit_cast<Address>(merge(subtrees, mode, kRoot));
}

Address blake3_reference(ByteSpan input, const Blake3Mode& mode) {
  return std::bit_cast<Address>(reference_tree(input, 0, mode, kRoot));
}

}  // namespace tensorcas::kernels
