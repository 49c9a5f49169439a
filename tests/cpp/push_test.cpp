#include "store/write/write_batch.h"
#include "tensorcas/hash.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

class Push : public FolderTest {
 protected:
  /// Runs `action` once, just before the target's nth commit.
  void before_commit(int nth, std::function<void()> action) {
    target_files_->set_hook([this, nth, action = std::move(action)](const std::string& operation,
                                                                    const std::string& name) {
      if (operation == "put" && name.starts_with("log/") && ++commits_ == nth) action();
    });
  }

  const std::shared_ptr<MemoryBackend> source_files_ = std::make_shared<MemoryBackend>();
  const std::shared_ptr<MemoryBackend> target_files_ = std::make_shared<MemoryBackend>();
  const Store source_{source_files_};
  const Store target_{target_files_};
  std::atomic<int> commits_ = 0;
};

TEST_F(Push, GoesOnWithinASnapshot) {
  State state;
  for (int i = 0; i < 4200; ++i) {
    const ByteSpan text = bytes_of("chunk");
    state[std::to_string(i)].assign(text.begin(), text.end());
    state[std::to_string(i)].insert(state[std::to_string(i)].end(),
                                    {std::byte(i), std::byte(i >> 8)});
  }
  save(source_, "wide", state);
  before_commit(2, [] { throw IoError(EIO, "injected"); });
  EXPECT_THROW(source_.push(target_), IoError);
  EXPECT_FALSE(target_.contains("wide"));
  EXPECT_EQ(target_.stats().chunks, 4096);
  EXPECT_LT(source_.push(target_).sent_bytes,
            source_.stats().stored_bytes - std::uint64_t{4096} * 32);
  EXPECT_EQ(load(target_, "wide"), state);
}

TEST_F(Push, GcOnEitherSideLeavesNoHoles) {
  const Model model = fill_with_history(source_);
  for (int nth = 1; nth <= 2; ++nth) {
    commits_ = 0;
    before_commit(nth, [&] {
      source_.gc();
      target_.gc();
    });
    source_.push(target_);
    ASSERT_GE(commits_, nth);
    target_files_->set_hook({});
    target_.gc();
    EXPECT_EQ(load_all(target_), model);
    for (const auto& [name, state] : model) target_.remove(name);
    target_.gc();
  }
}

TEST_F(Push, SkipsWhatIsRemovedMeanwhile) {
  save(source_, "a", sample_state(1));
  save(source_, "b", sample_state(2));
  before_commit(1, [&] { source_.remove("b"); });
  EXPECT_THAT(source_.push(target_).names, testing::ElementsAre("a"));
}

TEST_F(Push, DoesNotReplaceWhatIsSavedMeanwhile) {
  save(source_, "a", sample_state(1));
  before_commit(1, [&] { save(target_, "a", sample_state(2)); });
  EXPECT_THROW(source_.push(target_), InvalidArgumentError);
  EXPECT_EQ(load(target_, "a"), sample_state(2));
}

TEST_F(Push, DoesNotTakeALostNodeForAChunk) {
  ASSERT_EQ(save(source_, "a", sample_state(1)).address,
            save(target_, "other", sample_state(1)).address);
  for (const std::string& pack : source_files_->list("packs"))
    source_files_->remove("packs/" + pack);
  source_.repair();
  EXPECT_THROW(source_.push(target_), CorruptError);
  EXPECT_FALSE(target_.contains("a"));
}

TEST_F(Push, RefusesBytesUnderAnotherAddress) {
  const Address address = blake3(bytes_of("honest"));
  WriteBatch forger(std::make_shared<StoreContext>(source_files_, false, StoreOptions()), {}, {});
  forger.write({{{address, Form::kChunk, bytes_of("forged")}}}, 0);
  forger.flush();
  forger.committer().commit("", [&](const FindName&) {
    return NameChanges{{{{kSnapshots, "a"}, address}}};
  });
  EXPECT_THROW(source_.push(target_), CorruptError);
  EXPECT_EQ(target_.stats().chunks, 0);
}

}  // namespace
}  // namespace tensorcas::test
