// XXH3-64 with a seed, as support/checksum.h computes it. One block takes one chunk.
//
// XXH3 adds each KiB into eight accumulators, and then scrambles them. The sums do not depend on
// the accumulators, so all threads compute those, and only the scrambling runs in order.

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace tensorcas::kernels {
namespace {

using Word = std::uint64_t;

constexpr unsigned kThreads = 256;
constexpr std::uint32_t kLanes = 8;
constexpr std::uint32_t kStripeSize = kLanes * sizeof(Word);
constexpr std::uint32_t kStripesInARow = 16;
constexpr std::uint32_t kRowSize = kStripesInARow * kStripeSize;
constexpr std::uint32_t kSecretWords = kLanes + kStripesInARow;
constexpr std::uint32_t kLongestShortInput = 240;

constexpr Word kPrime32 = 0x9E3779B1;
constexpr Word kPrime1 = 0x9E3779B185EBCA87;
constexpr Word kPrime2 = 0xC2B2AE3D27D4EB4F;
constexpr Word kPrime3 = 0x165667B19E3779F9;

__device__ const Word kFirstAccumulators[kLanes] = {
    0xC2B2AE3D,         kPrime1, kPrime2, kPrime3, 0x85EBCA77C2B2AE63, 0x85EBCA77,
    0x27D4EB2F165667C5, kPrime32};

__device__ const Word kSecret[kSecretWords] = {
    0xBE4BA423396CFEB8, 0x1CAD21F72C81017C, 0xDB979083E96DD4DE, 0x1F67B3B7A4A44072,
    0x78E5C0CC4EE679CB, 0x2172FFCC7DD05A82, 0x8E2443F7744608B8, 0x4C263A81E69035E0,
    0xCB00C391BB52283C, 0xA32E531B8B65D088, 0x4EF90DA297486471, 0xD8ACDEA946EF1938,
    0x3F349CE33F76FAA8, 0x1D4F0BC7C7BBDCF9, 0x3159B4CD4BE0518A, 0x647378D9C97E9FC8,
    0xC3EBD33483ACC5EA, 0xEB6313FAFFA081C5, 0x49DAF0B751DD0D17, 0x9E68D429265516D3,
    0xFCA1477D58BE162B, 0xCE31D07AD1B8F88F, 0x280416958F3ACB45, 0x7E404BBBCAFBD7AF};

/// From any alignment.
__device__ __forceinline__ Word read(const void* memory, std::uint32_t offset, int size = 8) {
  Word word = 0;
  for (int i = 0; i < size; ++i) {
    word |= Word{static_cast<const std::uint8_t*>(memory)[offset + i]} << (8 * i);
  }
  return word;
}

__device__ __forceinline__ Word rotate_left(Word word, int bits) {
  return word << bits | word >> (64 - bits);
}

__device__ __forceinline__ Word reverse_bytes(Word word) {
  Word reversed = 0;
  for (int i = 0; i < 8; ++i) reversed = reversed << 8 | (word >> (8 * i) & 0xFF);
  return reversed;
}

__device__ __forceinline__ Word folded_product(Word a, Word b) { return a * b ^ __umul64hi(a, b); }

__device__ __forceinline__ Word product_of_halves(Word word) {
  return (word & 0xFFFFFFFF) * (word >> 32);
}

__device__ __forceinline__ Word avalanche(Word hash) {
  hash = (hash ^ hash >> 37) * 0x165667919E3779F9;
  return hash ^ hash >> 32;
}

__device__ Word up_to_3_bytes(const std::byte* data, std::uint32_t size, Word seed) {
  Word hash = seed ^ kSecret[7] ^ kSecret[8];
  if (size > 0) {
    hash = read(data, size - 1, 1) | size << 8 | read(data, 0, 1) << 16 |
           read(data, size / 2, 1) << 24;
    hash ^= (read(kSecret, 0, 4) ^ read(kSecret, 4, 4)) + seed;
  }
  hash = (hash ^ hash >> 33) * kPrime2;
  hash = (hash ^ hash >> 29) * kPrime3;
  return hash ^ hash >> 32;
}

__device__ Word up_to_8_bytes(const std::byte* data, std::uint32_t size, Word seed) {
  constexpr Word kMultiplier = 0x9FB21C651E98DF25;
  seed ^= reverse_bytes(seed & 0xFFFFFFFF);
  Word hash = read(data, 0, 4) << 32 | read(data, size - 4, 4);
  hash ^= (kSecret[1] ^ kSecret[2]) - seed;
  hash = (hash ^ rotate_left(hash, 49) ^ rotate_left(hash, 24)) * kMultiplier;
  hash = (hash ^ ((hash >> 35) + size)) * kMultiplier;
  return hash ^ hash >> 28;
}

__device__ Word up_to_16_bytes(const std::byte* data, std::uint32_t size, Word seed) {
  const Word low = read(data, 0) ^ ((kSecret[3] ^ kSecret[4]) + seed);
  const Word high = read(data, size - 8) ^ ((kSecret[5] ^ kSecret[6]) - seed);
  return avalanche(size + reverse_bytes(low) + high + folded_product(low, high));
}

__device__ Word short_checksum(const std::byte* data, std::uint32_t size, Word seed) {
  if (size <= 3) return up_to_3_bytes(data, size, seed);
  if (size <= 8) return up_to_8_bytes(data, size, seed);
  if (size <= 16) return up_to_16_bytes(data, size, seed);
  const auto mix = [&](std::uint32_t offset, std::uint32_t key) {
    return folded_product(read(data, offset) ^ (read(kSecret, key) + seed),
                          read(data, offset + 8) ^ (read(kSecret, key + 8) - seed));
  };
  Word hash = size * kPrime1;
  if (size <= 128) {
#pragma unroll 1
    for (std::uint32_t i = 0; 2 * i < size; i += 16) {
      hash += mix(i, 2 * i) + mix(size - 16 - i, 2 * i + 16);
    }
    return avalanche(hash);
  }
#pragma unroll 1
  for (std::uint32_t i = 0; i + 16 <= size; i += 16) {
    hash += mix(i, i < 128 ? i : i - 125);
    if (i + 16 == 128) hash = avalanche(hash);
  }
  return avalanche(hash + mix(size - 16, 119));
}

/// Adds up one pair of lanes over some stripes of a row.
__device__ __forceinline__ void sum_stripes(const uint4* pair, const Word* keys,
                                            std::uint32_t stripes, Word* sums) {
  Word even_sum = 0;
  Word odd_sum = 0;
#pragma unroll 8
  for (std::uint32_t stripe = 0; stripe < stripes; ++stripe) {
    const uint4 quad = __ldg(pair + stripe * (kStripeSize / sizeof(uint4)));
    const Word even = Word{quad.y} << 32 | quad.x;
    const Word odd = Word{quad.w} << 32 | quad.z;
    even_sum += odd + product_of_halves(even ^ keys[stripe]);
    odd_sum += even + product_of_halves(odd ^ keys[stripe + 1]);
  }
  sums[0] = even_sum;
  sums[1] = odd_sum;
}

__global__ void __launch_bounds__(kThreads)
    checksum_chunks_kernel(const Extent* chunks, const Word* addresses, Word* checksums) {
  __shared__ Word secret[kSecretWords];
  __shared__ Word sums[kChunkSize / kRowSize][kLanes];

  const std::byte* data = chunks[blockIdx.x].data;
  const auto size = static_cast<std::uint32_t>(chunks[blockIdx.x].size);
  const Word seed = addresses[std::size_t{blockIdx.x} * (sizeof(Address) / sizeof(Word))];
  const unsigned thread = threadIdx.x;
  if (size <= kLongestShortInput) {
    if (thread == 0) checksums[blockIdx.x] = short_checksum(data, size, seed);
    return;
  }
  if (thread < kSecretWords) secret[thread] = kSecret[thread] + (thread % 2 == 0 ? seed : 0 - seed);
  __syncthreads();

  // The last stripe is treated apart, even if it is a whole one.
  const std::uint32_t stripes = (size - 1) / kStripeSize;
  const std::uint32_t last_row = stripes / kStripesInARow;
  const std::uint32_t lane = 2 * thread % kLanes;
  for (std::uint32_t row = 2 * thread / kLanes; row <= last_row; row += 2 * kThreads / kLanes) {
    sum_stripes(reinterpret_cast<const uint4*>(data + row * kRowSize + lane * sizeof(Word)),
                secret + lane, row < last_row ? kStripesInARow : stripes % kStripesInARow,
                sums[row] + lane);
  }
  __syncthreads();

  if (thread < kLanes) {
    Word accumulator = kFirstAccumulators[thread];
    const Word key = secret[kStripesInARow + thread];
    for (std::uint32_t row = 0; row < last_row; ++row) {
      accumulator += sums[row][thread];
      accumulator = (accumulator ^ accumulator >> 47 ^ key) * kPrime32;
    }
    const std::byte* last = data + size - kStripeSize;
    accumulator += sums[last_row][thread] + read(last, 8 * (thread ^ 1)) +
                   product_of_halves(read(last, 8 * thread) ^ read(secret, 121 + 8 * thread));
    sums[0][thread] = accumulator ^ read(secret, 11 + 8 * thread);
  }
  __syncthreads();

  if (thread == 0) {
    Word hash = size * kPrime1;
    for (std::uint32_t i = 0; i < kLanes; i += 2)
      hash += folded_product(sums[0][i], sums[0][i + 1]);
    checksums[blockIdx.x] = avalanche(hash);
  }
}

}  // namespace

void checksum_chunks(const Extent* chunks, const Address* addresses, std::size_t count,
                     std::uint64_t* checksums, cudaStream_t stream) {
  launch(checksum_chunks_kernel, count, kThreads, stream, chunks,
         reinterpret_cast<const Word*>(addresses), checksums);
}

cudaError_t load_checksum_kernel() { return load(checksum_chunks_kernel); }

}  // namespace tensorcas::kernels
