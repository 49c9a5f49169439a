#pragma once

// The open codecs on a GPU, which write and read the same bytes as kernels/reference. What
// kernels.h says of its operations holds for these too.

#include "kernels/codec_spec.h"
#include "kernels/cuda/kernels.h"

namespace tensorcas::kernels {

/// The codecs take whole runs of elements, so each of their buffers has room for padded() bytes,
/// and starts at a multiple of the staging alignment.
TENSORCAS_INLINE constexpr std::uint32_t padded(std::uint32_t size) {
  return (size + 255) / 256 * 256;
}

/// The room for a plane, or for any array with a byte for each element.
TENSORCAS_INLINE constexpr std::uint32_t plane_room(std::uint32_t size, std::uint32_t width) {
  return padded(size / width + 32);
}

struct EncodeTask {
  const std::byte* bytes;
  const std::byte* base;  ///< With one it writes changes, and without one planes.
  std::byte* scratch;     ///< It begins with the result.
  std::uint32_t size;     ///< At most kChunkSize.
  ElementLayout layout;
};

/// An attempt that comes to nothing may be longer than the chunk.
TENSORCAS_INLINE constexpr std::uint32_t attempt_room(std::uint32_t size) {
  return padded(size + size / 4 + 128);
}

constexpr std::uint32_t encode_scratch_size(std::uint32_t size, std::uint32_t width) {
  return attempt_room(size) + (width + 3) * plane_room(size, width) + plane_room(size, width) / 4;
}

/// Writes the size of each result, or 0 where the reference gives nothing.
void encode_chunks(const EncodeTask* tasks, std::size_t count, std::uint32_t* sizes,
                   cudaStream_t stream);

struct DecodeTask {
  enum class Kind : std::uint32_t { kPlanes, kChanges };

  const std::byte* stored;  ///< It may be read up to kDecodeSlack bytes beyond its end.
  std::byte* bytes;         ///< For changes it holds the base, which they are applied to.
  std::byte* scratch;
  std::uint32_t stored_size;
  std::uint32_t size;  ///< At most kChunkSize.
  Kind kind;
};

inline constexpr std::uint32_t kDecodeSlack = 16;

/// The width is in the stored bytes, so this is enough for any.
constexpr std::uint32_t decode_scratch_size(std::uint32_t size) {
  return 3 * plane_room(size, 1) + plane_room(size, 1) / 4 + 8 * padded(1);
}

/// Whatever is stored, a task touches only its own buffers. One that is malformed leaves anything
/// in `bytes`, so only a checksum can tell.
void decode_chunks(const DecodeTask* tasks, std::size_t count, cudaStream_t stream);

cudaError_t load_encode_kernel();
cudaError_t load_decode_kernel();

}  // namespace tensorcas::kernels
