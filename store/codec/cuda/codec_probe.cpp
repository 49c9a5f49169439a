#include "store/codec/cuda/codec_probe.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "kernels/cuda/codec.h"
#include "store/codec/gpu_encoder.h"
#include "store/device/gpu.h"
#include "support/checksum.h"

namespace tensorcas {
namespace {

struct CodecVerdict {
  std::optional<bool> works;
};

struct KnownAnswer {
  Elements elements;
  Bytes bytes;
  Bytes base;  ///< Empty for a whole chunk.
  Bytes stored{};
};

/// Elements of each width, with chunks and deltas that take each coder of planes and of flags.
std::vector<KnownAnswer> known_answers() {
  using Kind = Elements::Kind;
  std::mt19937_64 random;
  std::vector<KnownAnswer> answers;
  // One kind has more elements than a block takes at a time.
  for (const auto& [elements, count] :
       std::initializer_list<std::pair<Elements, std::size_t>>{{{1, Kind::kFloats}, 999},
                                                               {{2, Kind::kFloats}, 8300},
                                                               {{2, Kind::kHalfFloats}, 999},
                                                               {{4, Kind::kFloats}, 999},
                                                               {{8, Kind::kFloats}, 499}}) {
    const kernels::ElementLayout layout = elements.layout();
    std::array<Bytes, 5> chunks;
    chunks.fill(Bytes(count * layout.width + 1));
    for (std::size_t i = 0; i < count; ++i) {
      const int below = std::countr_zero(random() | 256);
      const std::uint64_t weight = (random() % 2 << layout.exponent_bits | (12 - below))
                                       << layout.mantissa_bits() |
                                   random() >> (64 - layout.mantissa_bits());
      const std::array<std::uint64_t, chunks.size()> values{
          weight, i % 400 < 40 ? weight : 0, weight + (i % 97 == 0 ? 1 : 0),
          weight - (random() % (2U << below) + random() % 2) / 2,
          i % 61 == 0 ? weight : weight + 1 + random() % 3};
      for (std::size_t j = 0; j < chunks.size(); ++j) {
        std::memcpy(&chunks[j][i * layout.width], &values[j], layout.width);
      }
    }
    for (std::size_t j = 0; j < chunks.size(); ++j) {
      answers.push_back({elements, chunks[j], j < 2 ? Bytes() : chunks[0]});
    }
  }
  Encoder encoder(Encoder::Codecs::kOpen);
  for (auto& [elements, bytes, base, stored] : answers) {
    const Encoded encoded = base.empty() ? encoder.encode(bytes, elements)
                                         : encoder.encode_delta(bytes, base, elements);
    if (encoded.codec != Codec::kRaw) stored.assign(encoded.bytes.begin(), encoded.bytes.end());
  }
  return answers;
}

/// Encodes each chunk, decodes the host's encoding of it, and computes its checksum.
bool codec_gives_known_answers(Device device, Stream stream, const Hooks& hooks) {
  using kernels::DecodeTask;
  const std::vector<KnownAnswer> answers = known_answers();
  struct Offsets {
    std::size_t bytes, base, stored, decoded, scratch;
  };
  std::vector<Offsets> offsets;
  Bytes image;  // Of the device's memory.
  const auto add = [&](ByteSpan bytes, std::uint32_t room) {
    const std::size_t offset = image.size();
    image.resize(offset + kernels::padded(room));
    std::ranges::copy(bytes, image.data() + offset);
    return offset;
  };
  for (const auto& [elements, bytes, base, stored] : answers) {
    const auto size = static_cast<std::uint32_t>(bytes.size());
    const std::uint32_t scratch = std::max(kernels::encode_scratch_size(size, elements.width),
                                           kernels::decode_scratch_size(size));
    offsets.push_back({add(bytes, size), add(base, size), add(stored, size + kernels::kDecodeSlack),
                       add(base, size), add({}, scratch)});
  }

  std::vector<kernels::EncodeTask> encodes;
  std::vector<DecodeTask> decodes;
  std::vector<kernels::Extent> extents;
  std::vector<Address> seeds(answers.size());
  std::vector<std::uint32_t> sizes(answers.size());
  std::vector<std::uint64_t> checksums(answers.size());
  StreamWork work(device, stream, hooks);
  auto* memory = work.allocate<std::byte>(image.size());
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const auto& [elements, bytes, base, stored] = answers[i];
    const Offsets& at = offsets[i];
    const auto size = static_cast<std::uint32_t>(bytes.size());
    encodes.push_back({memory + at.bytes, base.empty() ? nullptr : memory + at.base,
                       memory + at.scratch, size, elements.layout()});
    decodes.push_back({memory + at.stored, memory + at.decoded, memory + at.scratch,
                       static_cast<std::uint32_t>(stored.size()), size,
                       base.empty() ? DecodeTask::Kind::kPlanes : DecodeTask::Kind::kChanges});
    // Short inputs take other ways through the checksum.
    extents.push_back({memory + at.bytes, i % 2 == 0 ? size : i * i / 2 + 1});
    std::memcpy(&seeds[i], &answers.front().bytes[i], sizeof(Address));
  }
  auto* device_sizes = work.allocate<std::uint32_t>(answers.size());
  auto* device_checksums = work.allocate<std::uint64_t>(answers.size());
  work.to_device(memory, image.data(), image.size());
  kernels::decode_chunks(work.upload(decodes), answers.size(), work.stream());
  kernels::encode_chunks(work.upload(encodes), answers.size(), device_sizes, work.stream());
  kernels::checksum_chunks(work.upload(extents), work.upload(seeds), answers.size(),
                           device_checksums, work.stream());
  work.to_host(image.data(), memory, image.size());
  work.to_host(sizes.data(), device_sizes, sizes.size());
  work.to_host(checksums.data(), device_checksums, checksums.size());
  work.wait();

  for (std::size_t i = 0; i < answers.size(); ++i) {
    const auto& [elements, bytes, base, stored] = answers[i];
    const auto holds = [&](std::size_t offset, ByteSpan expected) {
      return std::ranges::equal(ByteSpan(image).subspan(offset, expected.size()), expected);
    };
    if (sizes[i] != stored.size() || !holds(offsets[i].scratch, stored) ||
        !(stored.empty() || holds(offsets[i].decoded, bytes)) ||
        checksums[i] != checksum(ByteSpan(bytes).first(extents[i].size), seeds[i].first_word())) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool codec_works(Device device, Stream stream, const Hooks& hooks) {
  if (const auto known = locked_for<CodecVerdict>(device).second.works) return *known;
  const bool works = codec_gives_known_answers(device, stream, hooks);
  const auto [lock, verdict] = locked_for<CodecVerdict>(device);
  return verdict.works ? *verdict.works : verdict.works.emplace(works);
}

void distrust_codec(Device device) { locked_for<CodecVerdict>(device).second.works = false; }

bool is_codec_distrusted(Device device) {
  return !locked_for<CodecVerdict>(device).second.works.value_or(true);
}

MutableByteSpan allocate_codec_scratch(StreamWork& work, std::uint64_t wanted,
                                       std::size_t batch_size, std::uint64_t device_budget) {
  if (wanted > batch_size) {
    // A 128th of a GPU's memory is enough for a few blocks on each of its multiprocessors. It
    // leaves a sixteenth free, as SideRoom does.
    std::size_t free = 0;
    std::size_t total = 0;
    kernels::check(cudaMemGetInfo(&free, &total), "asking for the free memory");
    const auto size =
        std::min<std::uint64_t>({wanted, total / 128, free - std::min(free, total / 16),
                                 device_budget != 0 ? device_budget / 8 : UINT64_MAX});
    try {
      if (size > batch_size) return {work.allocate<std::byte>(size), size};
    } catch (const NoScratchMemory&) {
    }
  }
  const std::uint64_t size = std::min<std::uint64_t>(wanted, batch_size);
  return {work.allocate<std::byte>(size), size};
}

}  // namespace tensorcas
