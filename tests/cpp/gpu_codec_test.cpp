// The codecs' kernels against the plain reference. Each buffer is an allocation of just the size
// that its task is promised, so that a sanitizer sees any step outside it.

#include <random>

#include "kernels/cuda/codec.h"
#include "kernels/reference/codec.h"
#include "store/codec/gpu_decoder.h"
#include "support/checksum.h"
#include "tensorcas/hash.h"
#include "tests/cpp/support/gpu.h"

namespace tensorcas::test {
namespace {

using kernels::DecodeTask;
using kernels::ElementLayout;

/// Integers of each width, then e4m3, e5m2, bfloat16, float16, float32 and float64.
constexpr std::array<ElementLayout, 10> kGpuLayouts{
    {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {1, 4}, {1, 5}, {2, 8}, {2, 5}, {4, 8}, {8, 11}}};

/// Makes chunks, an element at a time.
class ChunkMaker {
 public:
  ChunkMaker(ElementLayout layout, std::size_t size)
      : layout_(layout), size_(size), random_(size + layout.width + layout.exponent_bits) {}

  /// Between them, these take every coder of planes and of flags.
  std::vector<Bytes> wholes() {
    return {make([&](std::size_t) { return weight(); }),
            make([&](std::size_t) { return random_(); }), make([&](std::size_t) { return 0; }),
            make([&](std::size_t) { return random_() % 12 == 0 ? weight() : 0; }),
            make([&](std::size_t i) { return i % 3000 < 300 ? weight() | 0x0303 : 0; }),
            make([&](std::size_t) { return random_() % (1 + random_() % 70) * 0x0101; }),
            // Its sample has one value, and the rest does not.
            make([&](std::size_t i) {
              return i % kernels::plane_sample_step(size_ / layout_.width) == 1 ? 0 : random_();
            })};
  }

  std::vector<Bytes> successors(const Bytes& base) {
    const auto change = [&](const auto& step) {
      return make([&](std::size_t i) {
        std::uint64_t element = 0;
        std::memcpy(&element, &base[i * layout_.width], layout_.width);
        return element + step(i, element);
      });
    };
    const auto trained = [&](std::uint32_t lower) {
      return change([&](std::size_t, std::uint64_t element) {
        const int bits = static_cast<int>(top_exponent() - lower - layout_.exponent_of(element));
        const std::uint64_t step = bits >= 0 ? 1 + random_() % (1ULL << std::min(bits, 40))
                                             : random_() % (2U << -bits) == 0;
        return random_() % 2 == 0 ? step : 0 - step;
      });
    };
    return {trained(3),
            change([&](std::size_t, auto) { return random_() % 100 == 0 ? 1 : 0; }),
            trained(0),
            change([&](std::size_t, auto) { return random_() % 50 == 0 ? 0 : random_() % 5 + 1; }),
            change([&](std::size_t i, auto) { return i % 2000 < 500 ? random_() : 0; }),
            change([&](std::size_t, auto) { return random_() % 2 << (layout_.bits() - 1); }),
            change([&](std::size_t, auto) { return random_(); }),
            base};
  }

 private:
  template <class Element>
  Bytes make(const Element& element_at) {
    Bytes bytes(size_, static_cast<std::byte>(random_()));
    for (std::size_t i = 0; i < size_ / layout_.width; ++i) {
      const std::uint64_t element = element_at(i);
      std::memcpy(&bytes[i * layout_.width], &element, layout_.width);
    }
    return bytes;
  }

  std::uint32_t top_exponent() const { return (1U << layout_.exponent_bits) * 3 / 4; }

  /// Each exponent is half as likely as the one above it.
  std::uint64_t weight() {
    if (layout_.exponent_bits == 0) return random_() % (4 << std::countr_zero(random_() | 1024));
    const std::uint64_t exponent = top_exponent() - std::countr_zero(random_() | 2048);
    return (random_() % 2 << layout_.exponent_bits | exponent) << layout_.mantissa_bits() |
           random_() % (1ULL << layout_.mantissa_bits());
  }

  ElementLayout layout_;
  std::size_t size_;
  std::mt19937_64 random_;
};

class GpuCodec : public GpuTest {
 protected:
  struct Case {
    Bytes bytes;
    std::optional<Bytes> base;
    ElementLayout layout;
    Bytes stored{};
  };

  /// With `stride`, it takes only some kinds of data, and others for the next size or layout.
  void add_cases(ElementLayout layout, std::size_t size, std::size_t stride) {
    ChunkMaker maker(layout, size);
    const std::vector<Bytes> wholes = maker.wholes();
    const auto add = [&](const Bytes& bytes, const std::optional<Bytes>& base) {
      if (turn_++ % stride != 0) return;
      const auto stored = base ? kernels::reference::encode_changes(bytes, *base, layout)
                               : kernels::reference::encode_planes(bytes, layout);
      cases_.push_back({bytes, base, layout, stored.value_or(Bytes())});
    };
    for (const Bytes& bytes : wholes) add(bytes, std::nullopt);
    for (const Bytes& bytes : maker.successors(wholes.front())) add(bytes, wholes.front());
  }

  // These wait for the stream as seldom as they can, which is slow on the stand-in.

  /// The bytes must last until the next download.
  std::byte* room_with(ByteSpan bytes, std::size_t room) {
    void* memory = gpu_->allocate(room).data;
    must(cudaMemcpyAsync(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice,
                         gpu_->stream()));
    return static_cast<std::byte*>(memory);
  }
  template <class T>
  T* table_of(const std::vector<T>& rows) {
    return static_cast<T*>(gpu_->upload(std::as_bytes(std::span(rows))).data);
  }
  std::vector<Bytes> download(const std::vector<ByteSpan>& ranges) {
    std::vector<Bytes> copies;
    for (const ByteSpan range : ranges) {
      must(cudaMemcpyAsync(copies.emplace_back(range.size()).data(), range.data(), range.size(),
                           cudaMemcpyDeviceToHost, gpu_->stream()));
    }
    must(cudaStreamSynchronize(gpu_->stream()));
    return copies;
  }
  template <class T>
  std::vector<T> rows_of(T* table, std::size_t count) {
    std::vector<T> rows(count);
    if (count == 0) return rows;
    std::memcpy(rows.data(), gpu_->download({table, count * sizeof(T)}).data(), count * sizeof(T));
    return rows;
  }

  std::vector<Bytes> encode_all() {
    std::vector<kernels::EncodeTask> tasks;
    for (const auto& [bytes, base, layout, stored] : cases_) {
      const auto size = static_cast<std::uint32_t>(bytes.size());
      tasks.push_back({room_with(bytes, kernels::padded(size)),
                       base ? room_with(*base, kernels::padded(size)) : nullptr,
                       room_with({}, kernels::encode_scratch_size(size, layout.width)), size,
                       layout});
    }
    std::uint32_t* sizes = table_of(std::vector<std::uint32_t>(tasks.size()));
    kernels::encode_chunks(table_of(tasks), tasks.size(), sizes, gpu_->stream());
    std::vector<ByteSpan> results;
    for (const std::uint32_t size : rows_of(sizes, tasks.size())) {
      results.emplace_back(tasks[results.size()].scratch, size);
    }
    return download(results);
  }

  std::vector<Bytes> decode_all() {
    std::vector<DecodeTask> tasks;
    for (const auto& [bytes, base, layout, stored] : cases_) {
      const auto size = static_cast<std::uint32_t>(bytes.size());
      tasks.push_back({room_with(stored, stored.size() + kernels::kDecodeSlack),
                       room_with(base ? *base : ByteSpan(), kernels::padded(size)),
                       room_with({}, kernels::decode_scratch_size(size)),
                       static_cast<std::uint32_t>(stored.size()), size,
                       base ? DecodeTask::Kind::kChanges : DecodeTask::Kind::kPlanes});
    }
    kernels::decode_chunks(table_of(tasks), tasks.size(), gpu_->stream());
    std::vector<ByteSpan> results;
    for (const DecodeTask& task : tasks) results.emplace_back(task.bytes, task.size);
    return download(results);
  }

  void expect_agreement() {
    const std::vector<Bytes> encoded = encode_all();
    const std::vector<Bytes> decoded = decode_all();
    for (std::size_t i = 0; i < cases_.size(); ++i) {
      const auto& [bytes, base, layout, stored] = cases_[i];
      SCOPED_TRACE(testing::Message() << "case " << i << ": " << bytes.size() << " bytes, width "
                                      << +layout.width << ", exponent " << +layout.exponent_bits);
      EXPECT_TRUE(encoded[i] == stored) << encoded[i].size() << " bytes, not " << stored.size();
      EXPECT_TRUE(stored.empty() || decoded[i] == bytes);
    }
    cases_.clear();
  }

  static std::size_t stride(std::size_t usual) {
    return is_thorough() ? 1 : kSanitized ? 11 * usual : usual;
  }

  std::vector<Case> cases_;
  std::size_t turn_ = 0;
};

TEST_F(GpuCodec, AgreesWithTheReferenceOnBoundaryLengths) {
  for (const ElementLayout layout : kGpuLayouts) {
    for (const std::size_t count : {1, 15, 16, 17, 31, 33, 127, 128, 255, 257, 1023, 2047, 2049}) {
      add_cases(layout, count * layout.width + count % layout.width, stride(4));
    }
    expect_agreement();
  }
}

TEST_F(GpuCodec, AgreesWithTheReferenceAcrossTiles) {
  for (const ElementLayout layout : kGpuLayouts) {
    add_cases(layout, 8193 * layout.width, stride(1));
    for (const std::size_t count : {4095, 4096, 8191, 8192}) {
      add_cases(layout, count * layout.width, stride(7));
    }
    expect_agreement();
  }
}

TEST_F(GpuCodec, AgreesWithTheReferenceOnLargeChunks) {
  for (const ElementLayout layout : kGpuLayouts) {
    add_cases(layout, kChunkSize - layout.exponent_bits % 2, stride(4));
    expect_agreement();
  }
}

TEST_F(GpuCodec, DecodesDamageAsTheReferenceDoesOrStaysWithinBounds) {
  for (const ElementLayout layout : kGpuLayouts) add_cases(layout, 3001, stride(1));
  std::mt19937 random(1);
  for (const Case& sound : std::exchange(cases_, {})) {
    for (int i = 0; i < (is_thorough() ? 120 : 6) && !sound.stored.empty(); ++i) {
      Bytes& stored = cases_.emplace_back(sound).stored;
      // Most of the structure is at the front.
      const std::size_t at = random() % std::min<std::size_t>(stored.size(), 12 << i % 6 * 2);
      stored[at] ^= static_cast<std::byte>(i % 2 == 0 ? 1U << random() % 8 : random());
      if (random() % 8 == 0) stored.resize(random() % stored.size());
    }
  }
  const std::vector<Bytes> decoded = decode_all();
  std::size_t well_formed = 0;
  for (std::size_t i = 0; i < cases_.size(); ++i) {
    const auto& [bytes, base, layout, stored] = cases_[i];
    const auto expected = base ? kernels::reference::decode_changes(stored, *base)
                               : kernels::reference::decode_planes(stored, bytes.size());
    well_formed += expected ? 1 : 0;
    EXPECT_TRUE(!expected || decoded[i] == *expected) << "case " << i;
  }
  EXPECT_GT(well_formed, 0);
  EXPECT_LT(well_formed, cases_.size());
}

TEST_F(GpuCodec, ChecksumsEqualTheHosts) {
  std::vector<std::size_t> lengths = boundary_lengths();
  for (std::size_t length = 0; length <= 260; ++length) lengths.push_back(length);
  std::erase_if(lengths, [](std::size_t length) { return length > kChunkSize; });
  const Bytes data = random_bytes(kChunkSize, 1);
  std::vector<kernels::Extent> extents;
  std::vector<Address> addresses;
  for (const std::size_t length : lengths) {
    extents.push_back({room_with(ByteSpan(data).first(length), length), length});
    std::memcpy(&addresses.emplace_back(), &data[length / 2], sizeof(Address));
  }
  std::uint64_t* checksums = table_of(std::vector<std::uint64_t>(lengths.size()));
  kernels::checksum_chunks(table_of(extents), table_of(addresses), lengths.size(), checksums,
                           gpu_->stream());
  const std::vector<std::uint64_t> results = rows_of(checksums, lengths.size());
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    EXPECT_EQ(results[i], checksum(ByteSpan(data).first(lengths[i]), addresses[i].first_word()))
        << lengths[i] << " bytes";
  }
}

TEST_F(GpuCodec, AChunkIsPatchedInPlaceOnlyIfItsChecksumHolds) {
  const Elements elements{2, Elements::Kind::kFloats};
  std::vector<Bytes> versions{random_weights(5000, 2, 1)};
  std::vector<Bytes> deltas;
  std::vector<GpuDecodeJob::Layer> layers;
  for (const std::size_t changed : {77, 9001}) {
    Bytes next = versions.back();
    next[changed] ^= std::byte{3};
    deltas.push_back(*kernels::reference::encode_changes(next, versions.back(), elements.layout()));
    layers.push_back({Codec::kChanges, static_cast<std::uint32_t>(deltas.back().size())});
    versions.push_back(next);
  }
  // The second holds another base, and the third is only checked.
  const std::vector<MutableBuffer> targets{gpu_->upload(versions[0], 6),
                                           gpu_->upload(versions[1], 1), gpu_->upload(versions[0])};
  const Address address = blake3(versions[2]);
  std::vector<GpuDecodeJob> jobs;
  for (const MutableBuffer& target : targets) {
    const MutableByteSpan bytes(static_cast<std::byte*>(target.data), target.size);
    jobs.push_back({address,
                    10'000,
                    checksum(versions[2], address.first_word()),
                    layers,
                    bytes.data(),
                    {{0, bytes}}});
  }
  jobs.back().destinations.clear();
  const auto fill = [&](IndexRange /*jobs*/, std::span<std::byte* const> rooms) {
    for (std::size_t i = 0; i < rooms.size(); ++i) std::ranges::copy(deltas[i % 2], rooms[i]);
  };
  EXPECT_THAT(decode_on_gpu(gpu_->device(), {gpu_->stream()}, jobs, {kMiB}, {}, fill),
              ElementsAre(1, 0, 1));
  EXPECT_TRUE(gpu_->download(targets[0]) == versions[2]);
  EXPECT_TRUE(gpu_->download(targets[1]) == versions[1]);
  EXPECT_TRUE(gpu_->download(targets[2]) == versions[0]);
}

}  // namespace
}  // namespace tensorcas::test
