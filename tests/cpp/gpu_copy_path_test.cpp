// What reaches a GPU's memory by plain copies: the CPU's codec, and the save of a view with gaps.

#include <mutex>
#include <set>

#include "store/codec/batch_codec.h"
#include "store/device/gpu.h"
#include "tests/cpp/support/gpu.h"

namespace tensorcas::test {
namespace {

class GpuBatchCodec : public GpuTest {
 protected:
  struct Stored {
    Codec codec;
    Bytes bytes;
    std::uint64_t checksum;

    bool operator==(const Stored&) const = default;
  };

  static constexpr std::size_t kDeltaJob = 2;

  GpuBatchCodec() { objects_[kDeltaJob][100] ^= std::byte{1}; }

  ConstBuffer place(const Bytes& bytes, bool on_gpu) {
    return on_gpu ? as_const(gpu_->upload(bytes, 3)) : ConstBuffer{bytes.data(), bytes.size()};
  }

  FetchBase bases(bool on_gpu) {
    return [base = place(base_, on_gpu)](std::size_t job) {
      return job == kDeltaJob ? std::optional(base) : std::nullopt;
    };
  }

  std::vector<Stored> encode(bool objects_on_gpu, bool base_on_gpu) {
    std::vector<EncodeJob> jobs;
    for (const Bytes& object : objects_) {
      jobs.push_back({place(object, objects_on_gpu), {2, Elements::Kind::kFloats}, jobs.size()});
    }
    std::vector<Stored> stored(jobs.size());
    codec_->encode(jobs, bases(base_on_gpu), [&](std::size_t job, const EncodeResult& result) {
      const auto& [codec, bytes] = result.encoded;
      stored.at(job) = {codec, {bytes.begin(), bytes.end()}, result.checksum};
    });
    return stored;
  }

  std::vector<DecodeJob> jobs_onto_gpu(const std::vector<Stored>& stored) {
    std::vector<DecodeJob> jobs;
    for (const auto& [codec, bytes, checksum] : stored) {
      const MutableBuffer into = gpu_->allocate(objects_[jobs.size()].size(), 5);
      jobs.push_back({{codec, bytes}, into, jobs.size(), checksum});
    }
    return jobs;
  }

  std::unique_ptr<BatchCodec> codec_ = make_cpu_codec();
  Bytes base_ = random_weights(5000, 2, 1);
  std::vector<Bytes> objects_ = {random_bytes(1002, 2), random_weights(kChunkSize / 2, 2, 3),
                                 base_};
};

TEST_F(GpuBatchCodec, EncodesAlikeOnEveryDevice) {
  const std::vector<Stored> expected = encode(false, false);
  EXPECT_EQ(expected[0].codec, Codec::kRaw);
  EXPECT_EQ(expected[1].codec, Codec::kPlanes);
  EXPECT_EQ(expected[kDeltaJob].codec, Codec::kChanges);
  EXPECT_TRUE(encode(true, true) == expected);
  EXPECT_TRUE(encode(true, false) == expected);
  EXPECT_TRUE(encode(false, true) == expected);
}

TEST_F(GpuBatchCodec, DecodesOntoTheGpuWhereADamagedJobFailsAlone) {
  const std::vector<Stored> stored = encode(false, false);
  for (std::size_t damaged = 0; damaged < stored.size(); ++damaged) {
    std::vector<DecodeJob> jobs = jobs_onto_gpu(stored);
    jobs[damaged].checksum ^= 1;
    std::vector<std::size_t> taken;
    codec_->decode(jobs, bases(true), [&](std::size_t job, const DecodeResult& result) {
      taken.push_back(job);
      ASSERT_EQ(result.failure != nullptr, job == damaged);
      if (job == damaged) return;
      EXPECT_TRUE(Bytes(result.bytes.begin(), result.bytes.end()) == objects_[job]);
      EXPECT_TRUE(gpu_->download(jobs[job].into) == objects_[job]);
    });
    EXPECT_THAT(taken, ElementsAre(0, 1, 2));
  }
}

using GpuViews = GpuTest;

TEST_F(GpuViews, TheGapsOfAViewOverManyChunksAreZeroedWithinTheHostBudget) {
  // The elements alone are twice the budget, and some chunks lie wholly in a gap.
  constexpr std::int64_t kRows = 40;
  constexpr std::int64_t kWidth = 420'000;
  constexpr std::int64_t kStride = 800'011;
  constexpr std::uint64_t kBudget = 8 * kMiB;
  constexpr std::uintptr_t kPage = 4096;
  const Layout layout{{"uint8", 1}, {kRows, kWidth}, {kStride, 1}};
  const Bytes matrix = random_bytes(layout.extent(), 1);
  Bytes expected(matrix.size());
  for (std::int64_t row = 0; row < kRows; ++row) {
    std::copy_n(&matrix[row * kStride], kWidth, &expected[row * kStride]);
  }

  const MutableBuffer on_gpu = gpu_->upload(matrix);
  int stores = 0;
  for (const ConstBuffer& storage : {ConstBuffer{matrix.data(), matrix.size()}, as_const(on_gpu)}) {
    for (const bool is_async : {false, true}) {
      std::mutex mutex;
      std::set<std::uintptr_t> pages;  // Of the host, that a copy from the GPU has written to.
      SaveOptions options;
      options.hooks.copy = [&](const DeviceCopy& copy) {
        copy_with_cuda(copy);
        const std::lock_guard lock(mutex);
        const auto to = reinterpret_cast<std::uintptr_t>(copy.to);
        for (std::uintptr_t at = to; at < to + copy.size; at += kPage) pages.insert(at / kPage);
      };
      const Store store(root_ / std::to_string(stores++),
                        {.compression = Compression::kNone, .host_budget = kBudget});
      const std::vector<TensorToSave> tensors = {{{"x"}, {layout, storage}}};
      is_async ? store.save_async("a", tensors, options).get() : store.save("a", tensors, options);

      EXPECT_TRUE(load(store, "a").at("x") == expected);
      EXPECT_EQ(pages.empty(), storage.device.is_cpu());
      // A first look at the gaps takes one window, before anything is staged.
      EXPECT_LE(pages.size() * kPage, kBudget + Reach::kWindowSize);
    }
  }
  EXPECT_TRUE(gpu_->download(on_gpu) == matrix);
}

}  // namespace
}  // namespace tensorcas::test
