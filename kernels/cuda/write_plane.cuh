#pragma once

// How a block of the encoder writes one plane of docs/format.md. Only encode.cu includes it.

#include "kernels/cuda/write_bits.cuh"

namespace tensorcas::kernels {
namespace {

constexpr std::uint32_t kPlaneTile = 32 * kBlockThreads;
static_assert(kBlockThreads == 256, "each thread stands for one value of a byte");

/// Room for an object whose constructor would bar it from shared memory.
template <class T>
struct Uninitialized {
  __device__ __forceinline__ T& get() { return *reinterpret_cast<T*>(bytes); }

  alignas(T) unsigned char bytes[sizeof(T)];
};

__shared__ std::uint32_t byte_stage[kPlaneTile / 4 + 1];
__shared__ std::uint32_t histogram[256];
/// For each byte. Byte j of an entry has bit j of its code.
__shared__ std::uint32_t spread_codes[256];
__shared__ Uninitialized<Ranking> shared_ranking;
__shared__ Uninitialized<TierPlan> shared_plan;

/// Each of these has room for a plane.
struct PlaneScratch {
  std::uint8_t* others;
  std::uint8_t* escaped;
  std::uint8_t* flags;  ///< For a bit of each byte.
};

struct PlaneChoice {
  PlaneCoder coder;
  std::uint8_t fill;
};

/// Ranks the histogram as rank_symbols() does, unless it is noise and that settles the matter. It
/// is a barrier.
TENSORCAS_PASS const Ranking& rank_sample(std::uint32_t samples, bool skips_noise) {
  constexpr std::uint32_t kSeen = 1U << 22;  // More than the pairs in any sample.
  const std::uint32_t own = histogram[threadIdx.x];
  const std::uint32_t sums = prefix_sum(own > 0 ? kSeen + own * (own - 1) / 2 : 0).total;
  Ranking& ranking = shared_ranking.get();
  if (threadIdx.x == 0) {
    ranking.samples = samples;
    ranking.equal_pairs = sums % kSeen;
    ranking.ranks = sums / kSeen < kMostRanks ? sums / kSeen : kMostRanks;
  }
  __syncthreads();
  if (own > 0 && !(skips_noise && ranking.is_noise())) {
    std::uint32_t rank = 0;
#pragma unroll 8
    for (std::uint32_t other = 0; other < 256; ++other) {
      rank += histogram[other] + (other < threadIdx.x ? 1 : 0) > own ? 1 : 0;
    }
    if (rank < kMostRanks) {
      ranking.counts[rank] = static_cast<std::uint16_t>(own);
      ranking.symbols[rank] = static_cast<std::uint8_t>(threadIdx.x);
    }
  }
  __syncthreads();
  return ranking;
}

/// Plans tiers for the ranking. A split replaces the plain plan only if it is cheaper. It is a
/// barrier.
TENSORCAS_PASS void consider_tiers(std::uint32_t count, std::uint32_t low_bits) {
  if (threadIdx.x == 0) {
    const TierPlan plan = plan_tiers(shared_ranking.get(), count, low_bits);
    if (low_bits == 0 || plan.cost < shared_plan.get().cost) shared_plan.get() = plan;
  }
  __syncthreads();
}

/// For tiers it leaves the plan of choose_tiers() in shared memory.
TENSORCAS_PASS PlaneChoice choose_coder(const std::uint8_t* plane, std::uint32_t count,
                                        std::uint32_t low_bits, bool may_have_fill) {
  if (count < kSmallestCodedPlane) return {PlaneCoder::kRaw, 0};
  const std::uint32_t step = plane_sample_step(count);
  const std::uint32_t samples = (count - 2) / step + 1;
  histogram[threadIdx.x] = 0;
  __syncthreads();
  for (std::uint32_t i = threadIdx.x; i < samples; i += kBlockThreads) {
    atomicAdd(&histogram[plane[1 + i * step]], 1U);
  }
  __syncthreads();
  const Ranking& ranking = rank_sample(samples, /*skips_noise=*/true);
  if (ranking.is_noise()) return {PlaneCoder::kRaw, 0};
  if (may_have_fill && ranking.has_fill()) return {PlaneCoder::kFilled, ranking.symbols[0]};
  consider_tiers(count, 0);

  if (low_bits > 0) {
    std::uint32_t merged = 0;
    for (std::uint32_t low = 0; low < 1U << low_bits && threadIdx.x < 256U >> low_bits; ++low) {
      merged += histogram[threadIdx.x << low_bits | low];
    }
    __syncthreads();
    histogram[threadIdx.x] = merged;
    rank_sample(samples, /*skips_noise=*/false);
    consider_tiers(count, low_bits);
  }
  const TierPlan& plan = shared_plan.get();
  if (plan.tiers == 0) return {PlaneCoder::kRaw, 0};
  return {plan.low_bits > 0 ? PlaneCoder::kSplit : PlaneCoder::kTiers, 0};
}

/// Writes the `bits` arrays of the plane's codes. `code` is that of the byte with this thread's
/// number. Unless `escaped` is null, the bytes whose code is all ones go there, and it returns how
/// many they are. It may be the plane itself.
TENSORCAS_PASS std::uint32_t put_codes(std::uint8_t* out, const std::uint8_t* plane,
                                       std::uint32_t count, std::uint32_t bits, std::uint32_t code,
                                       std::uint8_t* escaped) {
  spread_codes[threadIdx.x] = code * 0x204081 & 0x01010101;
  __syncthreads();
  const std::uint32_t array_size = bytes_for_bits(count);
  Appender escapes(byte_stage, escaped);
  for (std::uint32_t tile = 0; tile < count; tile += kPlaneTile) {
    const std::uint32_t first = tile + 32 * threadIdx.x;
    const std::uint32_t mask = present(first, count);
    Run<std::uint8_t, 32> run;
    std::uint32_t is_escape = 0;
    if (mask != 0) {
      run.load(plane, first);
#pragma unroll
      for (int at = 0; at < 32; at += 8) {
        std::uint32_t spread = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) spread |= spread_codes[run.get(at + i)] << i;
        std::uint32_t in_all = mask >> at & 0xFF;
        spread &= in_all * 0x01010101;
#pragma unroll
        for (std::uint32_t j = 0; j < kMostTierBits; ++j) {
          if (j >= bits || (mask >> at) == 0) continue;
          out[j * array_size + (first + at) / 8] = static_cast<std::uint8_t>(spread >> (8 * j));
          in_all &= spread >> (8 * j);
        }
        is_escape |= in_all << at;
      }
    }
    if (escaped == nullptr) continue;
    const Scan scan = prefix_sum(__popc(is_escape));
    std::uint8_t* to = escapes.bytes_after(scan.before);
    if (is_escape != 0) {
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        if ((is_escape >> i & 1) != 0) *to++ = static_cast<std::uint8_t>(run.get(i));
      }
    }
    __syncthreads();
    escapes.flush(8 * scan.total);
  }
  const std::uint32_t escaped_bits = escapes.finish();
  __syncthreads();
  return escaped_bits / 8;
}

/// Follows the plan in shared memory. Null if that would pass the limit.
TENSORCAS_PASS std::uint8_t* put_tiers(std::uint8_t* out, const std::uint8_t* limit,
                                       const std::uint8_t* plane, std::uint32_t count,
                                       std::uint8_t* escaped) {
  const TierPlan& plan = shared_plan.get();
  const std::uint32_t low_bits = plan.low_bits;
  if (low_bits > 0) {
    out = put_number(out, low_bits, 1);
    put_codes(out, plane, count, low_bits, threadIdx.x % (1U << low_bits), nullptr);
    out += low_bits * bytes_for_bits(count);
  }
  const std::uint8_t* table = plan.symbols;
  for (std::uint32_t tier = 0; tier < plan.tiers; ++tier) {
    const std::uint32_t bits = plan.bits[tier];
    const std::uint32_t escape = (1U << bits) - 1;
    const std::uint32_t size = 1 + escape + bits * bytes_for_bits(count);
    if (static_cast<std::ptrdiff_t>(size) > limit - out) return nullptr;
    put_number(out, bits, 1);
    if (threadIdx.x < escape) out[1 + threadIdx.x] = table[threadIdx.x];
    std::uint32_t code = 0;
    while (code < escape && table[code] != threadIdx.x >> low_bits) ++code;
    count = put_codes(out + 1 + escape, plane, count, bits, code, escaped);
    plane = escaped;
    table += escape;
    out += size;
  }
  if (static_cast<std::ptrdiff_t>(count) >= limit - out) return nullptr;
  return put_bytes(put_number(out, 0, 1), plane, count, low_bits);
}

/// The plane is aligned, and has plane_room(). It is a barrier.
template <bool MayHaveFill>
TENSORCAS_PASS std::uint8_t* put_plane(std::uint8_t* out, const std::uint8_t* plane,
                                       std::uint32_t count, std::uint32_t low_bits,
                                       PlaneScratch scratch) {
  auto [coder, fill] = choose_coder(plane, count, low_bits, MayHaveFill);
  std::uint8_t* body = out + kPlaneHeaderSize;
  std::uint8_t* end = nullptr;
  if (coder == PlaneCoder::kTiers || coder == PlaneCoder::kSplit) {
    end = put_tiers(body, body + worthwhile_size(count), plane, count, scratch.escaped);
  }
  if constexpr (MayHaveFill) {
    if (coder == PlaneCoder::kFilled) {
      // The flags are a tier of one bit, whose only symbol is the fill.
      if (threadIdx.x == 0) reinterpret_cast<std::uint32_t*>(scratch.flags)[(count - 1) / 32] = 0;
      const std::uint32_t others =
          put_codes(scratch.flags, plane, count, 1, threadIdx.x != fill ? 1 : 0, scratch.others);
      end = put_flags(put_number(put_number(body, fill, 1), others, 4), scratch.flags, count);
      end = put_plane<false>(end, scratch.others, others, 0, scratch);
      if (end > body + worthwhile_size(count)) end = nullptr;
    }
  }
  if (end == nullptr) {
    coder = PlaneCoder::kRaw;
    end = put_bytes(body, plane, count, 0);
  }
  put_number(put_number(out, static_cast<std::uint32_t>(coder), 1),
             static_cast<std::uint32_t>(end - body), 4);
  __syncthreads();
  return end;
}

}  // namespace
}  // namespace tensorcas::kernels
