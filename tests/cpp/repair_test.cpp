// What check says, what repair rescues, and how known damage heals.

#include "store/backend/command_hint.h"
#include "store/log/log_files.h"
#include "store/log/pack_files.h"
#include "support/checksum.h"
#include "tensorcas/hash.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

/// "first" is whole in the pack of record 1. "second" shares its "frozen", and has a delta of its
/// "weights" in the pack of record 2.
class Repairs : public FolderTest {
 protected:
  Repairs() {
    save(store_, "first", first_);
    save(store_, "second", second_);
  }

  PackRef pack(std::uint64_t record) const { return pack_added_by(*backend_, record); }
  std::string file(std::uint64_t record) const { return pack_file(pack(record).id); }

  void damage(const Address& address, std::uint64_t record = 1) {
    for (const PackEntry& entry : read_pack_table(*backend_, pack(record))) {
      if (entry.address == address)
        ruin_byte(*backend_, file(record), entry.slot.offset + entry.slot.stored_size / 2);
    }
  }
  void damage_tensor(const char* key) { damage(blake3(first_.at(key))); }

  void lose_record(std::uint64_t number) { lose_file(*backend_, log_file(number)); }
  /// With an index of its own.
  Store reopened() const { return Store(std::make_shared<MemoryBackend>(backend_->files())); }

  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
  Store store_{backend_, {.threads = 1}};
  State first_{{"frozen", random_bytes(9000, 1)}, {"weights", random_weights(6000, 2, 1)}};
  State second_ = drifted(first_, 1);
  Model model_{{"first", first_}, {"second", second_}};
};

TEST_F(Repairs, ASoundStoreIsLeftAsItIs) {
  const MemoryBackend::Files before = backend_->files();
  const CheckResult check = store_.check({.deep = true});
  EXPECT_TRUE(check.ok);
  EXPECT_EQ(check.advice, "");
  EXPECT_GT(check.read_bytes, 10 * store_.check().read_bytes);
  EXPECT_THAT(store_.repair().actions, IsEmpty());
  EXPECT_EQ(backend_->files(), before);
}

TEST_F(Repairs, ACheckNamesWhatABaseHurtsAndRemembersIt) {
  damage_tensor("weights");
  EXPECT_TRUE(store_.check().ok);
  const MemoryBackend::Files before = backend_->files();
  EXPECT_FALSE(Store(backend_, {.readonly = true}).check({.deep = true}).ok);
  EXPECT_THAT(store_.repair({.dry_run = true}).actions,
              testing::Contains(HasSubstr("write off 2")));
  EXPECT_EQ(backend_->files(), before);

  for (const bool deep : {true, false}) {
    const CheckResult check = store_.check({.deep = deep});
    ASSERT_EQ(check.hurt.size(), 2);
    EXPECT_EQ(check.hurt[1].name.text, "second");
    EXPECT_THAT(check.hurt[1].tensors, ElementsAre(KeyPath{"weights"}));
    EXPECT_EQ(check.damage.at(0).file, file(1));
    EXPECT_EQ(check.damage.at(0).was_known, !deep);
  }
}

TEST_F(Repairs, AFailedLoadIsEnoughForTheNextSaveToHeal) {
  damage_tensor("frozen");
  damage_tensor("weights");
  EXPECT_ERROR(store_.load("second", {.keys = {{"frozen"}}}), CorruptError,
               "tensorcas check --deep");
  store_.save_async("again", tensors_of(model_["again"] = first_)).get();
  EXPECT_EQ(load_all(reopened()), model_);
  EXPECT_TRUE(store_.check({.deep = true}).ok);
}

TEST_F(Repairs, ASaveThatVerifiesHealsWhatNobodyHasFound) {
  damage_tensor("frozen");
  // Beside so much else, an ordinary save reads only a share of what it reuses.
  State large = first_;
  large["zeros"] = Bytes(12 * kMiB);
  const auto heals = [&](const SaveOptions& options) {
    const Store store = reopened();
    save(store, "again", large, options);
    return store.check({.deep = true}).hurt.empty();
  };
  for (int turn = 0; heals({}); ++turn) {
    ASSERT_LT(turn, 3);
    save(store_, "again", {});
    model_["again"] = {};
  }
  EXPECT_TRUE(heals({.verify = true}));
  EXPECT_EQ(save(store_, "first", first_).new_bytes, 9000);
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Repairs, ALostBaseComesBackWholeThoughItHasAParent) {
  save(store_, "cousin", model_["cousin"] = drifted(first_, 2), {.parent = ""});
  lose_file(*backend_, file(1));
  for (const Store& store : {reopened(), store_}) {
    save(store, "first", first_, {.parent = "cousin"});
    EXPECT_EQ(load_all(store), model_);
  }
}

TEST_F(Repairs, ASaveNoticesDamageThatIsFoundWhileItRuns) {
  backend_->set_hook(
      [&, found = false](const std::string& operation, const std::string& /*name*/) mutable {
        if (operation != "put" || std::exchange(found, true)) return;
        damage_tensor("frozen");
        store_.check({.deep = true});
      });
  save(store_, "again", model_["again"] = first_);
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Repairs, ADeepCheckSeesThroughAForgedChecksum) {
  std::vector<PackEntry> table = read_pack_table(*backend_, pack(1));
  const PackEntry& frozen = table.at(0);
  ASSERT_EQ(frozen.address, blake3(first_.at("frozen")));
  Bytes bytes = *backend_->files().at(file(1));
  bytes[0] ^= std::byte{1};
  table[0].slot.checksum = checksum(ByteSpan(bytes).first(9000), checksum_seed(frozen.address));
  const Bytes end = encode_pack_table(pack(1).id, table);
  std::copy_backward(end.begin(), end.end(), bytes.end() - 8);
  backend_->put(file(1), bytes);
  backend_->remove("spare-" + file(1));

  const Store store = reopened();
  EXPECT_EQ(store.check({.deep = true}).hurt.size(), 2);
  EXPECT_ERROR(load(store, "first"), CorruptError, "another address");
}

TEST_F(Repairs, ASectorThatCannotBeReadIsDamage) {
  backend_->set_hook([bad = file(2)](const std::string& operation, const std::string& name) {
    if (operation == "read" && name.ends_with(bad)) throw IoError(EIO, "Input/output error");
  });
  EXPECT_ERROR(load(store_, "second"), CorruptError, "Input/output error");
  save(store_, "second", second_);
  EXPECT_TRUE(store_.repair().check.ok);
  store_.gc();
  EXPECT_EQ(backend_->used_bytes(file(2)), 0);
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Repairs, ADamagedTableCostsOnlyItsDamagedRows) {
  for (const std::uint64_t record : {1, 2})
    ruin_byte(*backend_, file(record), pack(record).size - 28);
  const Store store = reopened();
  EXPECT_THROW(load(store, "second"), CorruptError);
  EXPECT_TRUE(store.repair().check.ok);
  EXPECT_EQ(store.gc().unknown_bytes, 0);
  EXPECT_EQ(load_all(store), model_);
}

TEST_F(Repairs, TheIndexStandsInForATableThatIsCutOff) {
  const Bytes bytes = *backend_->files().at(file(1));
  const std::size_t table_size = 56 * read_pack_table(*backend_, pack(1)).size();
  lose_file(*backend_, file(1));
  backend_->put(file(1), ByteSpan(bytes).first(body_size(pack(1)) - table_size - kPackTrailerSize));
  EXPECT_TRUE(store_.repair().check.ok);
  EXPECT_EQ(load_all(reopened()), model_);
}

TEST_F(Repairs, GcWaitsForARepairAndThenKeepsWhatCouldHeal) {
  const auto lost = backend_->files().at(file(1));
  lose_file(*backend_, file(1));
  EXPECT_ERROR(store_.gc(), CorruptError, "tensorcas repair");
  EXPECT_EQ(store_.repair().check.hurt.size(), 2);
  save(store_, "garbage", removed_state());
  store_.remove("garbage");
  EXPECT_GE(store_.gc().freed_bytes, 30'000);
  EXPECT_GT(store_.exclusive_bytes().at("second"), 0);

  backend_->put(file(1), *lost);
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Repairs, GcKeepsWhatALostNodeMayNeedUntilItsNameIsRemoved) {
  store_.remove("first");
  const auto lost = backend_->files().at(file(2));
  lose_file(*backend_, file(2));
  store_.repair();
  store_.gc();
  backend_->put(file(2), *lost);
  EXPECT_EQ(load(reopened(), "second"), second_);

  lose_file(*backend_, file(2));
  store_.remove("second");
  store_.gc();
  EXPECT_EQ(backend_->used_bytes("packs/"), 0);
}

TEST_F(Repairs, AWriteOffEndsWhenTheObjectIsSavedAgain) {
  store_.remove("second");
  lose_file(*backend_, file(1));
  store_.repair();
  save(store_, "first", first_);
  lose_file(*backend_, file(last_listed_record(*backend_)));
  EXPECT_ERROR(store_.gc(), CorruptError, "tensorcas repair");
}

TEST_F(Repairs, GcKeepsWhatTheLostEndOfTheLogNeeds) {
  for (const char* name : {"first", "second"}) store_.remove(name);
  save(store_, "third", drifted(first_, 2));
  lose_record(5);
  store_.gc();
  EXPECT_EQ(load(store_, store_.repair().found.at(0)), drifted(first_, 2));
}

TEST_F(Repairs, ASnapshotThatGcHasMovedIsFound) {
  for (const char* name : {"a", "b"}) save(store_, name, {{name, random_bytes(9, 1)}});
  store_.gc();
  ASSERT_EQ(backend_->used_bytes(file(2)), 0);
  store_.remove("a");
  lose_record(2);
  const Store store = reopened();
  const RepairResult result = store.repair();
  ASSERT_EQ(result.found.size(), 1);
  EXPECT_EQ(load(store, result.found[0]), second_);
}

TEST_F(Repairs, AnIndexThatEndsAtTheGapIsNotBelieved) {
  const auto ahead = std::make_shared<MemoryBackend>(backend_->files());
  for (const char* name : {"a", "b", "last"})
    save(Store(ahead), name, {{name, random_bytes(9, 1)}});
  for (const auto& [name, bytes] : ahead->files()) backend_->put(name, *bytes);
  lose_record(3);
  lose_record(4);
  EXPECT_EQ(store_.repair().found.size(), 2);
  EXPECT_TRUE(store_.contains("last"));
}

TEST_F(Repairs, AWriterWhoseMarkerIsGoneLeavesItsPacksToThem) {
  backend_->set_hook(
      [&, done = false](const std::string& operation, const std::string& /*name*/) mutable {
        if (operation != "publish done" || std::exchange(done, true)) return;
        for (const std::string& name : backend_->list("")) {
          if (name.starts_with("busy-")) backend_->remove(name);
        }
        store_.repair();
        save(store_, "twin", removed_state());
      });
  save(store_, "slow", removed_state());
  EXPECT_EQ(backend_->used_bytes(file(3)), size_with_twin(pack(3)));
  EXPECT_EQ(load(store_, "twin"), removed_state());
}

TEST_F(Repairs, GcKeepsTheChildrenOfANodeThatHealsBesideIt) {
  store_.remove("second");
  model_.erase("second");
  save(store_, "first", first_ = model_["first"] = {{"frozen", first_.at("frozen")}});
  damage(store_.list().at(0).address, 4);
  store_.repair();
  save(store_, "garbage", removed_state());
  store_.remove("garbage");
  backend_->set_hook(
      [&, healed = false](const std::string& operation, const std::string& /*name*/) mutable {
        if (operation == "put" && !std::exchange(healed, true))
          save(store_, "again", model_["again"] = first_);
      });
  store_.gc();
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Repairs, TheIndexGivesBackTheNamesOfALostRecord) {
  save(store_, "first", model_["first"] = removed_state());
  save(store_, "last", model_["last"] = {});
  lose_record(3);
  EXPECT_FALSE(store_.check().ok);
  EXPECT_TRUE(store_.repair().check.ok);
  store_.gc();
  EXPECT_EQ(load_all(reopened()), model_);
  EXPECT_THAT(store_.names(), ElementsAre("second", "first", "last"));
}

TEST_F(Repairs, WithoutItTheSnapshotIsFoundAndOtherIndexesStartAnew) {
  save(store_, "last", model_["last"] = {});
  const Store elsewhere(backend_);
  lose_record(2);
  fs::rename(root_ / "cache", root_ / "old");
  EXPECT_ERROR(store_.names(), CorruptError, "tensorcas repair");
  const RepairResult result = store_.repair();
  ASSERT_EQ(result.found.size(), 1);
  EXPECT_EQ(load(store_, result.found[0]), second_);

  fs::remove_all(root_ / "cache");
  fs::rename(root_ / "old", root_ / "cache");
  EXPECT_THAT(elsewhere.names(), ElementsAre(result.found[0], "first", "last"));
}

TEST_F(Repairs, SnapshotsOutliveTheWholeLog) {
  lose_record(1);
  lose_record(2);
  EXPECT_FALSE(store_.check().ok);
  std::vector<State> found;
  for (const std::string& name : store_.repair().found) found.push_back(load(store_, name));
  EXPECT_THAT(found, testing::UnorderedElementsAre(first_, second_));
}

TEST_F(Repairs, AdviceIsSafeToPaste) {
  EXPECT_EQ(command_hint("gc", *local_backend("/a/b-1.x")), "tensorcas gc /a/b-1.x");
  EXPECT_EQ(command_hint("gc", *local_backend("/it's $(x)")), R"(tensorcas gc '/it'\''s $(x)')");
  EXPECT_EQ(command_hint("gc", *local_backend("/'\n\\")), R"(tensorcas gc $'/\x27\x0a\\')");
}

}  // namespace
}  // namespace tensorcas::test
