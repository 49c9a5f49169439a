#include "store/format/parity.h"

#include <isa-l/crc.h>
#include <isa-l/erasure_code.h>
#include <isa-l/gf_vect_mul.h>
#include <isa-l/raid.h>
#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/cpu/raid6_crc.h"
#include "store/backend/file_names.h"

namespace tensorcas {
namespace {

constexpr std::size_t kChecksumSize = sizeof(std::uint32_t);
constexpr std::size_t kParityShards = 2 * kStripes;
constexpr std::size_t kLongestStripe = kGroupSize / kShardSize / kStripes + 1;

std::uint32_t shard_checksum(const std::byte* shard) {
  return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(shard), kShardSize);
}

/// The compiler uses vectors only because the two cannot overlap.
void add_shard(std::byte* __restrict sum, const std::byte* __restrict shard) {
  for (std::size_t i = 0; i < kShardSize; ++i) sum[i] ^= shard[i];
}

/// The parity goes on with the order of stripes where the data ends, so that a hole across that
/// border also touches no stripe more than twice.
std::size_t parity_shard(std::size_t data_shards, std::size_t stripe, std::size_t row) {
  return (stripe + kStripes - data_shards % kStripes) % kStripes + row * kStripes;
}

/// Writes RAID 6's two rows: P is the sum of the stripe's shards, and Q that of shard i times 2^i.
void encode_stripe(ByteSpan data, std::size_t stripe, std::byte* p, std::byte* q) {
  alignas(64) static constexpr std::array<std::byte, kShardSize> kZeros{};
  std::vector<void*> shards;
  for (std::size_t at = stripe * kShardSize; at < data.size(); at += kStripes * kShardSize) {
    shards.push_back(const_cast<std::byte*>(&data[at]));
  }
  while (shards.size() < 2) shards.push_back(const_cast<std::byte*>(kZeros.data()));
  shards.insert(shards.end(), {p, q});
  pq_gen(static_cast<int>(shards.size()), kShardSize, shards.data());
}

/// Multiplies by one element of GF(256). Do not call ISA-L's gf_mul() for this: a static OpenSSL
/// has another function of that name, which the linker may take in its place.
class Multiplier {
 public:
  explicit Multiplier(unsigned char factor) { gf_vect_mul_init(factor, products_.data()); }

  unsigned char operator()(unsigned char value) const {
    return products_[value % 16] ^ products_[16 + value / 16];
  }

 private:
  alignas(16) kernels::ProductTable products_{};
};

/// The products with what the shard is multiplied by in Q.
const kernels::ProductTable& products_for(std::size_t shard) {
  alignas(16) static const auto tables = [] {
    std::array<kernels::ProductTable, kLongestStripe> powers{};
    const Multiplier twice(2);
    unsigned char weight = 1;
    for (auto& table : powers) gf_vect_mul_init(std::exchange(weight, twice(weight)), table.data());
    return powers;
  }();
  return tables[shard / kStripes];
}

unsigned char weight_of(std::size_t shard) { return products_for(shard)[1]; }

/// A row of parity is null if it is damaged. There are no fewer sound ones than lost shards.
void rebuild_shards(MutableByteSpan data, std::span<const std::size_t> lost, const std::byte* p,
                    const std::byte* q) {
  for (const std::size_t shard : lost) std::memset(&data[shard * kShardSize], 0, kShardSize);
  const AlignedBuffer rest(2 * kShardSize);
  encode_stripe(data, lost.front() % kStripes, rest.data(), rest.data() + kShardSize);
  const unsigned char other = lost.size() == 2 ? weight_of(lost.back()) : 0;
  const unsigned char inverse = gf_inv(weight_of(lost.front()) ^ other);
  const Multiplier times_other(other);
  const Multiplier times_inverse(inverse);
  for (std::size_t i = 0; i < kShardSize; ++i) {
    const auto lost_part = [&](const std::byte* row, std::size_t at) {
      return static_cast<unsigned char>(row != nullptr ? row[i] ^ rest.data()[at + i]
                                                       : std::byte{});
    };
    const unsigned char sum = lost_part(p, 0);
    const unsigned char first =
        q != nullptr ? times_inverse(lost_part(q, kShardSize) ^ times_other(sum)) : sum;
    data[lost.front() * kShardSize + i] = std::byte{first};
    if (lost.size() == 2) data[lost.back() * kShardSize + i] = std::byte{sum} ^ std::byte{first};
  }
}

std::uint64_t group_count(std::uint64_t body_size) {
  return (body_size + kGroupSize - 1) / kGroupSize;
}

}  // namespace

std::uint64_t size_with_parity(std::uint64_t body_size) {
  const std::uint64_t shards = body_size / kShardSize + group_count(body_size) * kParityShards;
  return shards * (kShardSize + kChecksumSize);
}

std::optional<std::uint64_t> size_without_parity(std::uint64_t file_size) {
  constexpr std::uint64_t kShardsOfAGroup = kGroupSize / kShardSize + kParityShards;
  const std::uint64_t shards = file_size / (kShardSize + kChecksumSize);
  const std::uint64_t parity = (shards + kShardsOfAGroup - 1) / kShardsOfAGroup * kParityShards;
  const std::uint64_t body = (shards - std::min(shards, parity)) * kShardSize;
  const bool is_possible =
      body > 0 && file_size <= 2 * kLargestPack && size_with_parity(body) == file_size;
  return is_possible ? std::optional(body) : std::nullopt;
}

void GroupParity::add(ByteSpan shards, std::size_t first) {
  std::unique_lock lock(mutex_);
  const auto [own, is_new] = sums_.try_emplace(std::this_thread::get_id(), kGroupParitySize);
  std::byte* sums = own->second.data();
  lock.unlock();
  if (is_new) std::memset(sums, 0, kGroupParitySize);
  const std::size_t count = shards.size() / kShardSize;
  const kernels::AddAndFold add_and_fold = may_fuse_ ? kernels::add_and_fold_kernel() : nullptr;
  const std::size_t most = add_and_fold != nullptr ? kernels::kMostFoldedShards : count;
  std::array<kernels::FoldedShard, kernels::kMostFoldedShards> folded{};
  for (std::size_t stripe = 0; stripe < kStripes; ++stripe) {
    std::byte* p = &sums[(first + stripe) % kStripes * 2 * kShardSize];
    for (std::size_t start = stripe; start < count; start += most * kStripes) {
      const kernels::Shards some{&shards[start * kShardSize],
                                 std::min(most, (count - start + kStripes - 1) / kStripes),
                                 kStripes * kShardSize, kShardSize};
      const kernels::ProductTable& weight = products_for(first + start);
      add_and_fold != nullptr ? add_and_fold(some, weight, p, p + kShardSize, folded.data())
                              : kernels::add_to_raid6(some, weight, p, p + kShardSize);
      for (std::size_t i = 0; i < some.count; ++i) {
        checksums_[first + start + i * kStripes] =
            add_and_fold != nullptr
                ? crc32_gzip_refl(UINT32_MAX, folded[i].data(), folded[i].size())
                : shard_checksum(some.first + i * some.stride);
      }
    }
  }
}

void ParityEncoder::add(ByteSpan body) {
  for (std::size_t begin = 0; begin < body.size(); begin += kGroupSize) {
    GroupParity nothing;
    add(body.subspan(begin, std::min(kGroupSize, body.size() - begin)), nothing);
  }
}

void ParityEncoder::add(ByteSpan group, GroupParity& begun) {
  constexpr std::size_t kShardsAtOnce = 12 * kStripes;  // More would outrun the prefetcher.
  const std::size_t count = group.size() / kShardSize;
  for (std::size_t first = 0; first < count; ++first) {
    std::size_t end = first;
    while (end < std::min(count, first + kShardsAtOnce) && !begun.checksums_[end]) ++end;
    if (end > first)
      begun.add(group.subspan(first * kShardSize, (end - first) * kShardSize), first);
    checksums_.push_back(begun.checksums_[first].value_or(0));
  }
  parity_.resize(parity_.size() + kGroupParitySize);
  const MutableByteSpan parity = MutableByteSpan(parity_).last(kGroupParitySize);
  for (const auto& [thread, sums] : begun.sums_) {
    for (std::size_t i = 0; i < kParityShards; ++i) {
      std::byte* row = &parity[parity_shard(count, i / 2, i % 2) * kShardSize];
      add_shard(row, sums.data() + i * kShardSize);
    }
  }
  for (std::size_t i = 0; i < kParityShards; ++i)
    checksums_.push_back(shard_checksum(&parity[i * kShardSize]));
}

Bytes ParityEncoder::finish() {
  const ByteSpan sums = std::as_bytes(std::span(checksums_));
  parity_.insert(parity_.end(), sums.begin(), sums.end());
  return std::move(parity_);
}

GroupRanges ranges_of_group(std::uint64_t body_size, std::uint64_t group) {
  const auto checksums_for = [](std::uint64_t data) {
    return (data / kShardSize + kParityShards) * kChecksumSize;
  };
  const ByteRange data{group * kGroupSize, std::min(kGroupSize, body_size - group * kGroupSize)};
  const std::uint64_t parity_end = body_size + group_count(body_size) * kGroupParitySize;
  return {data,
          {body_size + group * kGroupParitySize, kGroupParitySize},
          {parity_end + group * checksums_for(kGroupSize), checksums_for(data.size)}};
}

bool mend_group(MutableByteSpan data, ByteSpan parity, ByteSpan checksums) {
  const std::size_t count = data.size() / kShardSize;
  bool has_damage = false;
  const auto if_sound = [&](std::size_t number) -> const std::byte* {
    const std::byte* shard =
        number < count ? &data[number * kShardSize] : &parity[(number - count) * kShardSize];
    const std::uint32_t sum = shard_checksum(shard);
    if (std::memcmp(&sum, &checksums[number * kChecksumSize], kChecksumSize) == 0) return shard;
    has_damage = true;
    return nullptr;
  };
  for (std::size_t stripe = 0; stripe < kStripes; ++stripe) {
    std::vector<std::size_t> lost;
    for (std::size_t i = stripe; i < count; i += kStripes) {
      if (if_sound(i) == nullptr) lost.push_back(i);
    }
    const std::byte* p = if_sound(count + parity_shard(count, stripe, 0));
    const std::byte* q = if_sound(count + parity_shard(count, stripe, 1));
    const std::size_t rows = (p != nullptr ? 1 : 0) + (q != nullptr ? 1 : 0);
    if (!lost.empty() && lost.size() <= rows) rebuild_shards(data, lost, p, q);
  }
  return has_damage;
}

}  // namespace tensorcas
