#pragma once

// How a block of the decoder reads the flags and planes of docs/format.md. Only decode.cu includes
// it.
//
// Every thread parses the same headers, and so takes the same path. Each take_ function returns
// where its result lies, which may be in the input at any alignment, or null if that is malformed.

#include "kernels/codec_spec.h"
#include "kernels/cuda/block.cuh"

namespace tensorcas::kernels {
namespace {

constexpr std::uint32_t kPlaneTile = 32 * kBlockThreads;

/// Stored bytes that are yet to be read. Once it has run out, it gives only nulls and zeros.
struct Input {
  __device__ __forceinline__ const std::uint8_t* take(std::uint32_t size) {
    if (next == nullptr || size > left) {
      left = 0;
      return next = nullptr;
    }
    left -= size;
    next += size;
    return next - size;
  }

  __device__ __forceinline__ std::uint32_t take_number(std::uint32_t width) {
    const std::uint8_t* bytes = take(width);
    std::uint32_t number = 0;
    for (std::uint32_t k = 0; k < width && bytes != nullptr; ++k) {
      number |= std::uint32_t{bytes[k]} << (8 * k);
    }
    return number;
  }

  __device__ __forceinline__ Input take_blob() {
    const std::uint32_t size = take_number(4);
    const std::uint8_t* bytes = take(size);
    return {bytes, bytes != nullptr ? size : 0};
  }

  const std::uint8_t* next;
  std::uint32_t left;
};

/// The 32 bits from `first` on of an array that has `count`, and zeros for those beyond.
__device__ __forceinline__ std::uint32_t bits_at(const std::uint8_t* array, std::uint32_t first,
                                                 std::uint32_t count) {
  return first < count ? load_bits(array, first) & present(first, count) : 0;
}

/// Sets the bit of each listed position.
__device__ __forceinline__ bool take_list(Input& in, std::uint32_t count, std::uint32_t* words) {
  const std::uint32_t listed = in.take_number(4);
  if (in.next == nullptr || listed > count) return false;
  for (std::uint32_t i = threadIdx.x; i < words_for_bits(count); i += kBlockThreads) words[i] = 0;
  if (listed == 0) return true;
  const std::uint32_t low_bits = gap_bits(count, listed);
  const std::uint8_t* low = in.take(bytes_for_bits(listed * low_bits));
  const Input high = in.take_blob();
  if (high.next == nullptr) return false;
  const auto low_of = [&](std::uint32_t entry) {
    return entry < listed ? load_bits(low, entry * low_bits) & ((1U << low_bits) - 1) : 0;
  };

  // Each one in the high half ends an entry, and the zeros before it count its gaps' high parts.
  const Share share(words_for_bits(8 * high.left));
  std::uint32_t own = 0;
  for (std::uint32_t word = share.begin; word < share.end; ++word) {
    own += __popc(bits_at(high.next, 32 * word, 8 * high.left));
  }
  std::uint32_t entry = prefix_sum(own).before;
  std::uint32_t lows = 0;
  for (std::uint32_t i = 0; i < own; ++i) lows += low_of(entry + i);
  lows = prefix_sum(lows).before;
  for (std::uint32_t word = share.begin; word < share.end; ++word) {
    std::uint32_t bits = bits_at(high.next, 32 * word, 8 * high.left);
    for (; bits != 0 && entry < listed; bits &= bits - 1, ++entry) {
      lows += low_of(entry);
      const std::uint32_t zeros = 32 * word + lowest_one(bits) - entry;
      const std::uint32_t position = (zeros << low_bits) + lows + entry;
      if (position < count) atomicOr(words + position / 32, 1U << position % 32);
    }
  }
  return true;
}

/// Turns each bit into the parity of the bits up to it.
__device__ __forceinline__ void accumulate_toggles(std::uint32_t* words, std::uint32_t count) {
  const Share share(words_for_bits(count));
  std::uint32_t toggles = 0;
  for (std::uint32_t word = share.begin; word < share.end; ++word) toggles += __popc(words[word]);
  std::uint32_t state = prefix_sum(toggles).before % 2;
  for (std::uint32_t word = share.begin; word < share.end; ++word) {
    std::uint32_t bits = words[word] ^ state;
    for (int distance = 1; distance < 32; distance *= 2) bits ^= bits << distance;
    words[word] = bits;
    state = bits >> 31;
  }
}

/// The result is a bit array that may end with anything. `room` is aligned.
TENSORCAS_PASS const std::uint8_t* take_flags(Input& in, std::uint32_t count, std::uint8_t* room) {
  const auto coder = static_cast<FlagCoder>(in.take_number(1));
  if (coder == FlagCoder::kRaw) return in.take(bytes_for_bits(count));
  auto* words = reinterpret_cast<std::uint32_t*>(room);
  if (coder > FlagCoder::kToggles || !take_list(in, count, words)) return nullptr;
  __syncthreads();
  if (coder == FlagCoder::kToggles) accumulate_toggles(words, count);
  if (coder == FlagCoder::kZeros) {
    for (std::uint32_t i = threadIdx.x; i < words_for_bits(count); i += kBlockThreads) {
      words[i] = ~words[i];
    }
  }
  __syncthreads();
  return room;
}

/// The bit arrays of `count` codes.
struct Codes {
  __device__ __forceinline__ std::uint32_t word(std::uint32_t j, std::uint32_t first) const {
    return j < bits ? bits_at(arrays + j * bytes_for_bits(count), first, count) : 0;
  }

  /// Gets the 32 codes from `first` on. Returns a bit for each that is all ones.
  __device__ __forceinline__ std::uint32_t load(std::uint32_t first,
                                                Run<std::uint8_t, 32>& codes) const {
    std::uint32_t in_all = ~0U;
#pragma unroll
    for (std::uint32_t j = 0; j < kMostTierBits; ++j) {
      if (j >= bits) break;
      const std::uint32_t array = word(j, first);
      in_all &= array;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        codes.words[i] |= ((array >> (4 * i) & 0xF) * 0x204081 & 0x01010101) << j;
      }
    }
    return in_all;
  }

  /// It is a barrier.
  __device__ __forceinline__ std::uint32_t count_escapes() const {
    std::uint32_t own = 0;
    for (std::uint32_t first = 32 * threadIdx.x; first < count; first += kPlaneTile) {
      std::uint32_t in_all = ~0U;
      for (std::uint32_t j = 0; j < bits; ++j) in_all &= word(j, first);
      own += __popc(in_all);
    }
    return prefix_sum(own).total;
  }

  const std::uint8_t* arrays;
  std::uint32_t bits;
  std::uint32_t count;
};

__shared__ Codes tiers[kMostTiers];
__shared__ uint4 tier_symbols;
/// For each pattern of escapes among four codes, the selector of __byte_perm() that takes those in
/// turn from its second word, and the others from their places in the first.
__shared__ std::uint32_t merge_selectors[16];

/// The symbols of four codes, each of which has a byte.
__device__ __forceinline__ std::uint32_t look_up(uint4 table, std::uint32_t codes) {
  const std::uint32_t nibbles = __byte_perm(codes | codes >> 4, 0, 0x20);
  return __byte_perm(__byte_perm(table.x, table.y, nibbles & 0x7777),
                     __byte_perm(table.z, table.w, nibbles & 0x7777),
                     0x3210 | (nibbles >> 1 & 0x4444));
}

/// Writes the symbol of each code: from the table, or for an escape the next of `escaped`, which
/// has one for each. It is a barrier.
TENSORCAS_PASS void expand(Codes codes, const std::uint8_t* table, const std::uint8_t* escaped,
                           std::uint8_t* out) {
  if (threadIdx.x < 16) {
    reinterpret_cast<std::uint8_t*>(&tier_symbols)[threadIdx.x] =
        threadIdx.x + 1 < 1U << codes.bits ? table[threadIdx.x] : 0;
    std::uint32_t selector = 0;
    for (std::uint32_t i = 0, next = 4; i < 4; ++i) {
      selector |= ((threadIdx.x >> i & 1) != 0 ? next++ : i) << (4 * i);
    }
    merge_selectors[threadIdx.x] = selector;
  }
  for (std::uint32_t tile = 0; tile < codes.count; tile += kPlaneTile) {
    const std::uint32_t first = tile + 32 * threadIdx.x;
    Run<std::uint8_t, 32> run;
    const std::uint32_t is_escape = first < codes.count ? codes.load(first, run) : 0;
    const Scan scan = prefix_sum(__popc(is_escape));
    std::uint32_t next = scan.before;
    if (first < codes.count) {
      const uint4 symbols = tier_symbols;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const std::uint32_t pattern = is_escape >> (4 * i) & 0xF;
        run.words[i] = __byte_perm(look_up(symbols, run.words[i]), load_bits(escaped, 8 * next),
                                   merge_selectors[pattern]);
        next += __popc(pattern);
      }
      run.store(out, first);
    }
    escaped += scan.total;
  }
  __syncthreads();
}

/// Both rooms are aligned, and have plane_room(). The result may lie in the first.
TENSORCAS_PASS const std::uint8_t* take_tiers(Input in, std::uint32_t count, std::uint8_t* room,
                                              std::uint8_t* spare) {
  std::uint32_t tier = 0;
  for (std::uint32_t bits = in.take_number(1); bits != 0; bits = in.take_number(1), ++tier) {
    if (bits > kMostTierBits || tier == kMostTiers) return nullptr;
    in.take((1U << bits) - 1);
    const Codes codes{in.take(bits * bytes_for_bits(count)), bits, count};
    if (codes.arrays == nullptr) return nullptr;
    if (threadIdx.x == 0) tiers[tier] = codes;
    count = codes.count_escapes();
  }
  const std::uint8_t* symbols = in.take(count);
  while (symbols != nullptr && tier-- > 0) {
    const Codes codes = tiers[tier];
    std::uint8_t* out = tier % 2 == 0 ? room : spare;
    expand(codes, codes.arrays - ((1U << codes.bits) - 1), symbols, out);
    symbols = out;
  }
  return symbols;
}

/// Each of these is aligned, and has room for a plane.
struct PlaneScratch {
  std::uint8_t* others;
  std::uint8_t* spare;
  std::uint8_t* flags;  ///< For a bit of each byte.
};

__device__ __forceinline__ const std::uint8_t* take_split(Input in, std::uint32_t count,
                                                          std::uint8_t* room,
                                                          PlaneScratch scratch) {
  const std::uint32_t low_bits = in.take_number(1);
  if (low_bits == 0 || low_bits > kMostTierBits) return nullptr;
  const Codes low{in.take(low_bits * bytes_for_bits(count)), low_bits, count};
  const std::uint8_t* high = take_tiers(in, count, scratch.others, scratch.spare);
  if (high == nullptr) return nullptr;
  const std::uint32_t mask = (0xFFU >> low_bits) * 0x01010101;
  for (std::uint32_t first = 32 * threadIdx.x; first < count; first += kPlaneTile) {
    Run<std::uint8_t, 32> run;
    low.load(first, run);
#pragma unroll
    for (std::uint32_t i = 0; i < 8; ++i) {
      run.words[i] |= (bits_at(high, 8 * first + 32 * i, 8 * count) & mask) << low_bits;
    }
    run.store(room, first);
  }
  __syncthreads();
  return room;
}

__device__ __forceinline__ const std::uint8_t* take_filled(Input in, std::uint32_t count,
                                                           std::uint8_t* room,
                                                           PlaneScratch scratch) {
  const std::uint8_t* fill = in.take(1);
  const std::uint32_t other_count = in.take_number(4);
  const Codes differs{take_flags(in, count, scratch.flags), 1, count};
  if (differs.arrays == nullptr || differs.count_escapes() != other_count) return nullptr;
  const auto coder = static_cast<PlaneCoder>(in.take_number(1));
  Input body = in.take_blob();
  const std::uint8_t* others = nullptr;
  if (coder == PlaneCoder::kRaw) others = body.take(other_count);
  if (coder == PlaneCoder::kTiers) {
    others = take_tiers(body, other_count, scratch.others, scratch.spare);
  }
  if (others == nullptr) return nullptr;
  expand(differs, fill, others, room);
  return room;
}

TENSORCAS_PASS const std::uint8_t* take_plane(Input& in, std::uint32_t count, std::uint8_t* room,
                                              PlaneScratch scratch) {
  const auto coder = static_cast<PlaneCoder>(in.take_number(1));
  Input body = in.take_blob();
  if (coder == PlaneCoder::kRaw) return body.take(count);
  if (coder == PlaneCoder::kTiers) return take_tiers(body, count, room, scratch.spare);
  if (coder == PlaneCoder::kSplit) return take_split(body, count, room, scratch);
  if (coder == PlaneCoder::kFilled) return take_filled(body, count, room, scratch);
  return nullptr;
}

}  // namespace
}  // namespace tensorcas::kernels
