#pragma once

// The open codecs, one bit at a time, as docs/format.md describes them. Tests hold the SIMD code
// and the GPU's kernels to these functions, byte for byte. They are far too slow for anything else.

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "kernels/codec_spec.h"

namespace tensorcas::kernels::reference {

using Bytes = std::vector<std::byte>;
using ByteSpan = std::span<const std::byte>;

/// A whole chunk as planes, or nothing if it should be stored raw.
std::optional<Bytes> encode_planes(ByteSpan bytes, ElementLayout layout);

/// A chunk as its changes from a base of the same size, or nothing if those take more than it does.
std::optional<Bytes> encode_changes(ByteSpan bytes, ByteSpan base, ElementLayout layout);

/// Both give nothing if the encoding is malformed, or is not one of the open codecs.
std::optional<Bytes> decode_planes(ByteSpan encoded, std::size_t size);
std::optional<Bytes> decode_changes(ByteSpan encoded, ByteSpan base);

}  // namespace tensorcas::kernels::reference
