// A save that returned is on disk, one that did not changed nothing, and none commits with holes.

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
