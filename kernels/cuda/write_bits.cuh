#pragma once

// How a block of the encoder writes numbers, bytes and strings of bits, and with those the flags of
// docs/format.md. Each put_ function returns the end of what it wrote.

#include "kernels/codec_spec.h"
#include "kernels/cuda/block.cuh"

namespace tensorcas::kernels {

/// One thread writes it, and no barrier follows.
__device__ __forceinline__ std::uint8_t* put_number(std::uint8_t* out, std::uint32_t number,
                                                    std::uint32_t width) {
  for (std::uint32_t k = 0; k < width && threadIdx.x == 0; ++k) {
    out[k] = static_cast<std::uint8_t>(number >> (8 * k));
  }
  return out + width;
}

/// Copies between any alignments, and shifts each byte right. It is a barrier.
TENSORCAS_PASS inline std::uint8_t* put_bytes(std::uint8_t* out, const std::uint8_t* bytes,
                                              std::uint32_t count, std::uint32_t shift) {
  const auto skew = static_cast<std::uint32_t>((0 - reinterpret_cast<std::uintptr_t>(out)) % 4);
  const std::uint32_t head = skew < count ? skew : count;
  // The last word goes with the tail, so that nothing is read beyond the bytes.
  const std::uint32_t words = count - head >= 4 ? (count - head) / 4 - 1 : 0;
  const std::uint32_t tail = head + 4 * words + threadIdx.x;
  const std::uint32_t mask = (0xFFU >> shift) * 0x01010101;
  if (threadIdx.x < head) out[threadIdx.x] = bytes[threadIdx.x] >> shift;
  constexpr std::uint32_t kBunch = 8;
  for (std::uint32_t first = threadIdx.x; first < words; first += kBunch * kBlockThreads) {
    std::uint32_t bunch[kBunch];
#pragma unroll
    for (std::uint32_t j = 0; j < kBunch; ++j) {
      const std::uint32_t i = first + j * kBlockThreads;
      bunch[j] = i < words ? load_bits(bytes + head, 32 * i) : 0;
    }
#pragma unroll
    for (std::uint32_t j = 0; j < kBunch; ++j) {
      const std::uint32_t i = first + j * kBlockThreads;
      if (i < words) reinterpret_cast<std::uint32_t*>(out + head)[i] = bunch[j] >> shift & mask;
    }
  }
  if (tail < count) out[tail] = bytes[tail] >> shift;
  __syncthreads();
  return out + count;
}

/// One thread's part of a bit array that holds only zeros before.
class BitWriter {
 public:
  __device__ __forceinline__ BitWriter(std::uint32_t* words, std::uint32_t bit)
      : word_(words + bit / 32), used_(bit % 32) {}

  /// For an array at any alignment.
  static __device__ __forceinline__ BitWriter at(std::uint8_t* array, std::uint32_t bit) {
    const auto skew = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(array) % 4);
    return {reinterpret_cast<std::uint32_t*>(array - skew), bit + 8 * skew};
  }

  /// The value has no bits beyond its length, which is at most 32.
  __device__ __forceinline__ void put(std::uint32_t value, std::uint32_t length) {
    pending_ |= value << used_;
    if (used_ + length >= 32) {
      atomicOr(word_++, pending_);
      pending_ = value >> 1 >> (31 - used_);
    }
    used_ = (used_ + length) % 32;
  }

  __device__ __forceinline__ void put(std::uint64_t value, std::uint32_t length) {
    put(static_cast<std::uint32_t>(value), length < 32 ? length : 32);
    if (length > 32) put(static_cast<std::uint32_t>(value >> 32), length - 32);
  }

  __device__ __forceinline__ void put_zeros(std::uint32_t length) {
    if (used_ + length >= 32) finish();
    word_ += (used_ + length) / 32;
    used_ = (used_ + length) % 32;
  }

  __device__ __forceinline__ void finish() {
    if (pending_ != 0) atomicOr(word_, pending_);
    pending_ = 0;
  }

 private:
  std::uint32_t* word_;
  std::uint32_t used_;
  std::uint32_t pending_ = 0;
};

/// An aligned array that grows by a tile at a time. The threads scatter their parts in shared
/// memory, and then write whole words side by side.
class Appender {
 public:
  /// The stage has a word more than a tile can add. It holds only zeros before, and after finish().
  __device__ __forceinline__ Appender(std::uint32_t* stage, std::uint8_t* array)
      : stage_(stage), words_(reinterpret_cast<std::uint32_t*>(array)) {}

  // Where a thread's part goes, after so many of the tile's bits or bytes.
  __device__ __forceinline__ BitWriter bits_after(std::uint32_t bits) const {
    return {stage_, bits_ % 32 + bits};
  }
  __device__ __forceinline__ std::uint8_t* bytes_after(std::uint32_t bytes) const {
    return reinterpret_cast<std::uint8_t*>(stage_) + bits_ % 32 / 8 + bytes;
  }

  /// Ends a tile that has added so many bits. A barrier must come before it, and one after.
  __device__ __forceinline__ void flush(std::uint32_t added) {
    std::uint32_t* to = words_ + bits_ / 32;
    const std::uint32_t full = (bits_ % 32 + added) / 32;
    bits_ += added;
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; i < full; i += kBlockThreads) {
      to[i] = stage_[i];
      stage_[i] = 0;
    }
    if (threadIdx.x != 0 || bits_ % 32 == 0) return;
    const std::uint32_t partial = stage_[full];
    stage_[full] = 0;
    stage_[0] = to[full] = partial;
  }

  /// Returns how many bits the array has. A barrier must follow.
  __device__ __forceinline__ std::uint32_t finish() {
    if (threadIdx.x == 0) stage_[0] = 0;
    return bits_;
  }

 private:
  std::uint32_t* stage_;
  std::uint32_t* words_;
  std::uint32_t bits_ = 0;
};

/// Some flags in an aligned bit array that ends with zeros.
struct Flags {
  /// One word of the positions that a coder lists.
  __device__ __forceinline__ std::uint32_t listed(FlagCoder coder, std::uint32_t word) const {
    std::uint32_t bits = coder == FlagCoder::kZeros ? ~words[word] : words[word];
    if (coder == FlagCoder::kToggles) bits ^= bits << 1 | (word > 0 ? words[word - 1] >> 31 : 0);
    return bits & present(32 * word, count);
  }

  /// Calls `visit` with each of those positions in this thread's share.
  template <class Visit>
  __device__ __forceinline__ void for_each_listed(FlagCoder coder, const Visit& visit) const {
    const Share share(words_for_bits(count));
    for (std::uint32_t word = share.begin; word < share.end; ++word) {
      for (std::uint32_t bits = listed(coder, word); bits != 0; bits &= bits - 1) {
        visit(32 * word + lowest_one(bits));
      }
    }
  }

  /// Counts them. It is a barrier.
  __device__ __forceinline__ Scan count_listed(FlagCoder coder) const {
    const Share share(words_for_bits(count));
    std::uint32_t own = 0;
    for (std::uint32_t word = share.begin; word < share.end; ++word) {
      own += __popc(listed(coder, word));
    }
    return prefix_sum(own);
  }

  const std::uint32_t* words;
  std::uint32_t count;
};

__device__ __forceinline__ std::uint8_t* put_list(std::uint8_t* out, Flags flags, FlagCoder coder) {
  const Scan entries = flags.count_listed(coder);
  std::uint8_t* low = put_number(out, entries.total, 4);
  if (entries.total == 0) return low;
  const std::uint32_t low_bits = gap_bits(flags.count, entries.total);

  // A thread's first gap starts after the last entry of the threads before it.
  std::uint32_t first = 0;
  std::uint32_t next = 0;
  std::uint32_t own_bits = 0;
  flags.for_each_listed(coder, [&](std::uint32_t position) {
    if (next == 0) next = first = position;
    own_bits += ((position - next) >> low_bits) + 1;
    next = position + 1;
  });
  next = prefix_maximum(next);
  const Scan high_bits = prefix_sum(own_bits > 0 ? own_bits + ((first - next) >> low_bits) : 0);

  const std::uint32_t low_size = bytes_for_bits(entries.total * low_bits);
  const std::uint32_t high_size = bytes_for_bits(high_bits.total);
  std::uint8_t* high = put_number(low + low_size, high_size, 4);
  for (std::uint32_t i = threadIdx.x; i < low_size; i += kBlockThreads) low[i] = 0;
  for (std::uint32_t i = threadIdx.x; i < high_size; i += kBlockThreads) high[i] = 0;
  __syncthreads();
  BitWriter lows = BitWriter::at(low, entries.before * low_bits);
  BitWriter highs = BitWriter::at(high, high_bits.before);
  flags.for_each_listed(coder, [&](std::uint32_t position) {
    lows.put((position - next) & ((1U << low_bits) - 1), low_bits);
    highs.put_zeros((position - next) >> low_bits);
    highs.put(1U, 1);
    next = position + 1;
  });
  lows.finish();
  highs.finish();
  __syncthreads();
  return high + high_size;
}

TENSORCAS_PASS inline std::uint8_t* put_flags(std::uint8_t* out, const std::uint8_t* array,
                                              std::uint32_t count) {
  const Flags flags{reinterpret_cast<const std::uint32_t*>(array), count};
  const std::uint32_t ones = flags.count_listed(FlagCoder::kOnes).total;
  const std::uint32_t toggles = flags.count_listed(FlagCoder::kToggles).total;
  const FlagCoder coder = choose_flag_coder(count, ones, toggles);
  out = put_number(out, static_cast<std::uint32_t>(coder), 1);
  if (coder == FlagCoder::kRaw) return put_bytes(out, array, bytes_for_bits(count), 0);
  return put_list(out, flags, coder);
}

}  // namespace tensorcas::kernels
