// A save that returned is on disk, one that did not changed nothing, and none commits with holes.

#include <atomic>
#include <cerrno>

#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

class Durability : public FolderTest {
 protected:
  Durability() {
    save(store_, "name", old_);
    new_["shared"] = old_.at("noise");
  }

  std::vector<std::string> packs() const { return backend_->list("packs"); }

  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
  Store store_{backend_};
  State old_ = sample_state(1);
  State new_ = sample_state(2);
};

TEST_F(Durability, APowerCutAtAnyMomentLeavesOneWholeVersion) {
  std::mutex mutex;
  std::vector<std::pair<MemoryBackend::Files, bool>> moments;
  bool committed = false;
  backend_->set_hook([&](const std::string& operation, const std::string& /*name*/) {
    const std::lock_guard lock(mutex);
    committed = committed || operation == "put done";
    if (operation != "open" && operation != "read")
      moments.emplace_back(backend_->files(), committed);
  });
  save(store_, "name", new_);
  ASSERT_TRUE(committed);
  ASSERT_GE(moments.size(), 6);

  for (const auto& [files, is_new] : moments) {
    const Store survivor(std::make_shared<MemoryBackend>(files));
    EXPECT_EQ(load(survivor, "name"), is_new ? new_ : old_);
    save(survivor, "next", new_);
    EXPECT_EQ(load(survivor, "next"), new_);
  }
}

TEST_F(Durability, AFailureOfAnyOperationLeavesOneWholeVersion) {
  for (const bool lasting : {false, true}) {
    int failed_saves = 0;
    for (int nth = 1;; nth += kSweepStep) {
      SCOPED_TRACE(nth);
      const auto backend = std::make_shared<MemoryBackend>(backend_->files());
      const Store store(backend);
      std::atomic<int> operations = 0;
      std::atomic<bool> reached_commit = false;
      backend->set_hook([&](const std::string& operation, const std::string& /*name*/) {
        if (operation == "put done") reached_commit = true;
        const int count = ++operations;
        if (count == nth || (lasting && count > nth)) throw IoError(ENOSPC, "injected");
      });
      try {
        save(store, "name", new_);
        EXPECT_TRUE(reached_commit);
      } catch (const IoError& error) {
        EXPECT_EQ(error.code(), ENOSPC);
        ++failed_saves;
      }
      backend->set_hook({});
      EXPECT_EQ(load(store, "name"), reached_commit ? new_ : old_);
      save(store, "name", new_);
      EXPECT_EQ(load(store, "name"), new_);
      if (operations < nth) break;
    }
    EXPECT_GE(failed_saves, 14 / kSweepStep);
  }
}

TEST_F(Durability, ACancelledSaveLeavesNothing) {
  const MemoryBackend::Files before = backend_->files();
  for (const bool at_the_end : {false, true}) {
    const Hooks hooks{[&](std::uint64_t done, std::uint64_t total) {
      if (!at_the_end || (done == total && packs().size() > 1)) throw std::logic_error("cancel");
    }};
    EXPECT_ERROR(save(store_, "name", new_, {.hooks = hooks}), std::logic_error, "cancel");
    EXPECT_EQ(backend_->files(), before);
  }
}

TEST_F(Durability, ASaveRewritesWhatADeletedPackHeld) {
  backend_->remove("packs/" + packs().at(0));
  EXPECT_ERROR(load(store_, "name"), CorruptError, "missing");
  const SaveResult result = save(store_, "again", old_);
  EXPECT_EQ(result.new_bytes, result.logical_bytes);
  EXPECT_EQ(load(store_, "name"), old_);
}

TEST_F(Durability, ASaveNoticesAPackThatVanishesBeforeItsCommit) {
  const std::string relied_on = "packs/" + packs().at(0);
  backend_->set_hook([&](const std::string& operation, const std::string& /*name*/) {
    if (operation == "publish") backend_->remove(relied_on);
  });
  const SaveResult result = save(store_, "next", new_);
  EXPECT_EQ(result.new_bytes, result.logical_bytes);
  EXPECT_EQ(load(store_, "next"), new_);
}

TEST_F(Durability, ASaveFailsIfItsOwnPacksKeepVanishing) {
  backend_->set_hook([&](const std::string& operation, const std::string& name) {
    if (operation == "publish done") backend_->remove(name);
  });
  EXPECT_ERROR(save(store_, "name", new_), ConflictError, "save it again");
  EXPECT_EQ(load(store_, "name"), old_);
}

TEST_F(Durability, ASaveNeverCountsOnAnUncommittedOne) {
  const Bytes& bytes = new_.at("weights");
  {
    Transaction abandoned = store_.begin();
    abandoned.put_storages({{{{bytes.data(), bytes.size()}}}});
    save(store_, "next", new_);
  }
  EXPECT_EQ(load(store_, "next"), new_);
}

TEST_F(Durability, TheLoserOfARaceCommitsAfterTheWinner) {
  bool raced = false;
  backend_->set_hook([&](const std::string& operation, const std::string& /*name*/) {
    if (operation == "put" && !std::exchange(raced, true)) save(store_, "winner", old_);
  });
  save(store_, "loser", new_);
  EXPECT_THAT(store_.names(), ElementsAre("name", "winner", "loser"));
  EXPECT_EQ(load(store_, "loser"), new_);
}

}  // namespace
}  // namespace tensorcas::test
