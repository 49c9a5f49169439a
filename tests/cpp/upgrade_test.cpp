// A store of version 1 reads as it is, and becomes one of version 2 with its first new pack.

#include "store/log/log_files.h"
#include "store/log/marker.h"
#include "tests/cpp/support/bucket.h"
#include "tests/cpp/support/disk.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

class Upgrade : public FolderTest {
 protected:
  int version() const {
    return testing::Value(string_of(*backend_->files().at("config")), HasSubstr("\"version\":2"))
               ? 2
               : 1;
  }

  const MemoryBackend::Files released_ = version_1_store();
  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>(released_);
  Store store_{backend_};
  Model model_ = load_all(store_);
  std::uint64_t records_ = last_listed_record(*backend_);
};

TEST_F(Upgrade, ReadingChangesNothing) {
  EXPECT_FALSE(model_.empty());
  EXPECT_TRUE(store_.check({.deep = true}).ok);
  store_.stats();
  store_.gc({.dry_run = true});
  store_.push(Store(folder_));
  EXPECT_EQ(load_all(Store(folder_)), model_);
  EXPECT_EQ(backend_->files(), released_);
}

TEST_F(Upgrade, ItOpensInABucket) {
  const auto bucket = std::make_shared<Bucket>();
  for (const auto& [name, bytes] : released_) bucket->files.put(name, *bytes);
  EXPECT_EQ(load_all(Store(object_backend(bucket), {.readonly = true})), model_);
  save(Store(object_backend(bucket)), "new", model_["new"] = sample_state(1));
  EXPECT_EQ(load_all(Store(object_backend(bucket), {.index_dir = root_ / "new"})), model_);
}

TEST_F(Upgrade, TheFirstSaveRewritesNoPackAndStartsWithAChangeThatVersion1Refuses) {
  save(store_, "new", model_["new"] = sample_state(1));
  EXPECT_EQ(version(), 2);
  EXPECT_TRUE(
      std::holds_alternative<Fence>(read_record(*backend_, records_ + 1).value().changes.at(0)));
  for (const auto& [name, bytes] : released_)
    EXPECT_TRUE(name == "config" || name == "reserve" || backend_->files().at(name) == bytes);
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Upgrade, GcGivesOldPacksParity) {
  const std::uint64_t names = store_.check().names;
  store_.gc();
  EXPECT_EQ(version(), 2);
  EXPECT_THAT(pack_files(*backend_), testing::Each(testing::EndsWith(".2")));
  const CheckResult check = store_.check({.deep = true});
  EXPECT_TRUE(check.ok && check.names == names);
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Upgrade, OldRecordsStayWhileAnOldProgramMayBeRunningAndTheLastOnesForGood) {
  for (int i = 0; i < 70; ++i) append_record(*backend_, {RemoveName{{"none", "none"}}});
  EXPECT_EQ(version(), 1);
  save(store_, "new", sample_state(1));
  store_.gc();
  EXPECT_EQ(list_records(*backend_).front(), 1);
  store_.gc({.grace = std::chrono::seconds(0)});
  EXPECT_EQ(list_records(*backend_).front(), records_ + 71 - 64);
  EXPECT_EQ(load_all(Store(std::make_shared<MemoryBackend>(backend_->files()))).size(),
            model_.size() + 1);
}

}  // namespace
}  // namespace tensorcas::test
