#include "kernels/cpu/raid6_crc.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tensorcas::kernels {

#ifdef __x86_64__
namespace {

/// x^exponent modulo CRC-32's polynomial, as a factor for bits that are in zlib's reflected order.
constexpr std::int64_t power_of_x(int exponent) {
  std::uint32_t power = 0x80000000;
  while (exponent-- > 0) power = (power >> 1) ^ ((power & 1) != 0 ? 0xedb88320 : 0);
  return std::int64_t{power} << 1;
}

/// The loop below doubles with one instruction less by adding the polynomial to the bytes that do
/// not overflow, and not to those that do. This is what that adds to Q over so many shards.
constexpr std::uint8_t excess_in_q(std::size_t shards) {
  std::uint8_t excess = 0;
  while (--shards > 0) excess = static_cast<std::uint8_t>(excess << 1 ^ (excess < 0x80 ? 0x1d : 0));
  return excess;
}

[[gnu::target("avx2")]] __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i_u*>(from));
}

[[gnu::target("avx2")]] void store(void* to, __m256i vector) {
  _mm256_storeu_si256(static_cast<__m256i_u*>(to), vector);
}

template <std::size_t kCount>
[[gnu::target("avx2,vpclmulqdq")]] void add_and_fold(const Shards& shards,
                                                     const ProductTable& weight, std::byte* p_row,
                                                     std::byte* q_row, FoldedShard* folded) {
  // These move the two halves of a lane on by one vector.
  constexpr std::int64_t kFirstHalf = power_of_x(256 + 32);
  constexpr std::int64_t kSecondHalf = power_of_x(256 - 32);
  const __m256i factors = _mm256_setr_epi64x(kFirstHalf, kSecondHalf, kFirstHalf, kSecondHalf);
  const __m256i polynomial = _mm256_set1_epi8(0x1d);
  const __m256i nibble = _mm256_set1_epi8(15);
  const __m256i products = load(weight.data());
  constexpr std::uint8_t kExcess = excess_in_q(kCount);
  const auto weighted_excess = static_cast<char>(weight[kExcess % 16] ^ weight[16 + kExcess / 16]);
  const __m256i low_products =
      _mm256_permute2x128_si256(products, products, 0x00) ^ _mm256_set1_epi8(weighted_excess);
  const __m256i high_products = _mm256_permute2x128_si256(products, products, 0x11);
  const auto [first, count, stride, size] = shards;

  __m256i carries[kCount];  // What all earlier bytes of each shard add to its next vector.
  for (__m256i& carry : carries) carry = _mm256_setr_epi32(-1, 0, 0, 0, 0, 0, 0, 0);
  for (std::size_t at = 0; at < size; at += sizeof(__m256i)) {
    // Each row is a page of its own, at whose start the hardware has yet to see the pattern.
    constexpr std::size_t kAhead = 512;
    __builtin_prefetch(p_row + at + kAhead, 1);
    __builtin_prefetch(q_row + at + kAhead, 1);
    __m256i p = _mm256_setzero_si256();
    __m256i q = p;
#pragma GCC unroll 6
    for (std::size_t done = 0; done < kCount; ++done) {
      const std::size_t i = kCount - 1 - done;
      const __m256i shard = load(first + i * stride + at);
      __builtin_prefetch(first + i * stride + at + kAhead);
      const __m256i sum = carries[i] ^ shard;
      carries[i] = at + sizeof(__m256i) == size ? sum
                                                : _mm256_clmulepi64_epi128(sum, factors, 0x00) ^
                                                      _mm256_clmulepi64_epi128(sum, factors, 0x11);
      p ^= shard;
      q = done == 0 ? shard : _mm256_add_epi8(q, q) ^ _mm256_shuffle_epi8(polynomial, q) ^ shard;
    }
    const __m256i weighted = _mm256_shuffle_epi8(low_products, q & nibble) ^
                             _mm256_shuffle_epi8(high_products, _mm256_srli_epi16(q, 4) & nibble);
    store(p_row + at, load(p_row + at) ^ p);
    store(q_row + at, load(q_row + at) ^ weighted);
  }
#pragma GCC unroll 6
  for (std::size_t i = 0; i < kCount; ++i) store(folded[i].data(), carries[i]);
}

void add_and_fold_any(const Shards& shards, const ProductTable& weight, std::byte* p, std::byte* q,
                      FoldedShard* folded) {
  static constexpr std::array<AddAndFold, kMostFoldedShards> kByCount = {
      add_and_fold<1>, add_and_fold<2>, add_and_fold<3>,
      add_and_fold<4>, add_and_fold<5>, add_and_fold<6>};
  kByCount.at(shards.count - 1)(shards, weight, p, q, folded);
}

}  // namespace

AddAndFold add_and_fold_kernel() {
  const bool is_supported = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq");
  return is_supported ? add_and_fold_any : nullptr;
}
#else
AddAndFold add_and_fold_kernel() { return nullptr; }
#endif

}  // namespace tensorcas::kernels
