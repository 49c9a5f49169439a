#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

class Deltas : public FolderTest {
 protected:
  double share_of(const std::string& name, const State& state) {
    const std::uint64_t before = object_bytes(*backend_);
    const SaveResult result = save(store_, name, state);
    return static_cast<double>(object_bytes(*backend_) - before) /
           static_cast<double>(result.logical_bytes);
  }

  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
  Store store_{backend_};
  State state_{{"weights", random_weights(150'000, 2, 1)}};
};

TEST_F(Deltas, ALongRunRenewsItsBase) {
  constexpr int kSaves = 40;
  int whole = 0;
  double total = 0;
  for (int step = 0; step < kSaves; ++step) {
    state_ = drifted(state_, step);
    const double share = share_of("run/" + std::to_string(step), state_);
    whole += share > 0.6 ? 1 : 0;
    total += share;
    backend_->take_bytes_read();
    ASSERT_EQ(load(store_, "run/" + std::to_string(step)), state_);
    EXPECT_LT(backend_->take_bytes_read(), state_.at("weights").size() * 5 / 4);
  }
  EXPECT_THAT(whole, testing::AllOf(testing::Ge(2), testing::Le(kSaves / 4)));
  EXPECT_LT(total / kSaves, 0.25);
}

TEST_F(Deltas, ASmallSaveTellsByTheSignsAloneWhetherItsParentIsRelated) {
  backend_->allow_inline_packs();
  const auto floats = [](std::uint64_t seed) {
    return State{{"floats", random_weights(kChunkSize / 4, 4, seed)}};
  };
  const auto save_floats = [&](const std::string& name, const State& state) {
    std::vector<TensorToSave> tensors = tensors_of(state);
    tensors.at(0).tensor.layout = Layout::contiguous({"float32", 4}, {kChunkSize / 4});
    const std::uint64_t stored = store_.save(name, tensors).stored_bytes;
    const std::uint64_t read = backend_->take_bytes_read();
    EXPECT_EQ(load(store_, name), state);
    backend_->take_bytes_read();
    return std::pair(stored, read);
  };
  save_floats("1", floats(1));
  State next = floats(2);
  EXPECT_LT(save_floats("2", next).second, kChunkSize / 2);
  next.at("floats").at(4000) ^= std::byte{1};
  EXPECT_LT(save_floats("3", next).first, kChunkSize / 20);
}

TEST_F(Deltas, UnrelatedValuesStayWholeAndCostFewReads) {
  constexpr std::size_t kCount = 32 * kChunkSize / 2;
  const Store store(backend_, {.threads = 1});
  const SaveResult first = save(store, "1", {{"weights", random_weights(kCount, 2, 1)}});
  backend_->take_bytes_read();
  const SaveResult second = save(store, "2", {{"weights", random_weights(kCount, 2, 2)}});
  EXPECT_LT(second.stored_bytes, first.stored_bytes + first.stored_bytes / 200);
  EXPECT_LT(backend_->take_bytes_read(), first.stored_bytes / 5);
}

TEST_F(Deltas, ATensorMayGrowOrShrink) {
  save(store_, "1", state_);
  for (const std::size_t size : {2 * kChunkSize + 6000, kChunkSize + 3000, kChunkSize / 2}) {
    state_ = drifted(state_, size);
    state_.at("weights").resize(size);
    save(store_, "2", state_);
    EXPECT_EQ(load(store_, "2"), state_);
  }
}

TEST_F(Deltas, ADamagedParentIsNeverBuiltOnOrReturned) {
  save(store_, "1", state_);
  const std::string base = "packs/" + backend_->list("packs").at(0);
  save(store_, "2", drifted(state_, 1));
  ruin_byte(*backend_, base, 1000);
  EXPECT_ERROR(load(store_, "2"), CorruptError, "for its base in " + base);

  save(store_, "3", drifted(state_, 2));
  EXPECT_EQ(load(store_, "3"), drifted(state_, 2));
}

TEST_F(Deltas, ADeltaWithoutItsBaseIsSavedAgain) {
  save(store_, "1", state_);
  const std::string base = "packs/" + backend_->list("packs").at(0);
  const State next = drifted(state_, 1);
  save(store_, "2", next);
  backend_->remove(base);
  EXPECT_GT(share_of("3", next), 0.6);
  EXPECT_EQ(load(store_, "3"), next);
}

}  // namespace
}  // namespace tensorcas::test
