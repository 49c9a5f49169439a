#include "kernels/cpu/stream_copy.h"

#include <algorithm>
#include <cstdint>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace tensorcas::kernels {

void stream_copy(std::span<const std::byte> from, std::byte* to) {
  std::size_t done = 0;
#ifdef __SSE2__
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kWorthAFence = 16 << 10;
  if (from.size() >= kWorthAFence) {
    done = (kLine - reinterpret_cast<std::uintptr_t>(to) % kLine) % kLine;
    std::copy_n(from.data(), done, to);
    for (; done + kLine <= from.size(); done += kLine) {
      const auto* source = reinterpret_cast<const __m128i*>(from.data() + done);
      for (std::size_t i = 0; i < kLine / sizeof(__m128i); ++i)
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + done) + i, _mm_loadu_si128(source + i));
    }
    _mm_sfence();
  }
#endif
  std::ranges::copy(from.subspan(done), to + done);
}

void copy_one_of(std::size_t chunks, std::span<const std::byte> from, std::byte* to) {
  constexpr std::size_t kFewestChunksToStream = 64;
  if (chunks >= kFewestChunksToStream) return stream_copy(from, to);
  std::ranges::copy(from, to);
}

}  // namespace tensorcas::kernels
