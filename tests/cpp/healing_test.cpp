// A store mends itself: from parity, from the tensors of later saves, and from a backup.

#include <random>

#include "store/format/parity.h"
#include "store/log/pack_files.h"
#include "support/parallel.h"
#include "tests/cpp/support/disk.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/memory_backend.h"
#include "tests/cpp/support/simd.h"

namespace tensorcas::test {
namespace {

class Healing : public FolderTest {
 protected:
  Healing() { backend_->allow_inline_packs(); }

  Store store() const { return Store(backend_, {.threads = 1}); }
  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
};

TEST_F(Healing, TheSizeOfABodyFollowsFromThatOfItsFile) {
  for (std::uint64_t body = kShardSize; body < 3 * kGroupSize; body += kShardSize) {
    ASSERT_EQ(size_without_parity(size_with_parity(body)), body);
    ASSERT_EQ(size_without_parity(size_with_parity(body) + 1), std::nullopt);
  }
  EXPECT_LT(size_with_parity(kPackSize), kPackSize + kPackSize / 50);
}

TEST_F(Healing, ParityIsTheSameHoweverThreadsDivideAGroup) {
  const Bytes group = random_bytes(kGroupSize - 5 * kShardSize, 1);
  const std::size_t shards = group.size() / kShardSize;
  ParityEncoder at_once;
  at_once.add(group);
  const Bytes expected = at_once.finish();
  const auto expect_the_same = [&](bool may_fuse) {
    GroupParity begun(may_fuse);
    constexpr std::size_t kPiece = 100;
    parallel_for(shards / kPiece, 3, [&](std::size_t piece, int /*worker*/) {
      const std::size_t count = 1 + piece * 11;  // What lies between is left to the encoder.
      begun.add(ByteSpan(group).subspan(piece * kPiece * kShardSize, count * kShardSize),
                piece * kPiece);
    });
    ParityEncoder encoder;
    encoder.add(group, begun);
    EXPECT_TRUE(encoder.finish() == expected);
  };
  expect_the_same(/*may_fuse=*/true);
  for_each_simd_target([&] { expect_the_same(/*may_fuse=*/false); });

  // Mending computes both rows with ISA-L, here for two shards of each stripe.
  const AlignedBuffer buffer(group.size());
  const MutableByteSpan data(buffer.data(), group.size());
  std::copy(group.begin(), group.end(), data.begin());
  std::fill_n(&data[500 * kShardSize], kGroupParitySize, std::byte{0});
  EXPECT_TRUE(mend_group(data, expected, ByteSpan(expected).subspan(kGroupParitySize)));
  EXPECT_TRUE(std::ranges::equal(data, group));
}

TEST_F(Healing, AFlippedBitOrAHoleOf64KiBAnywhereInAPackCostsNothing) {
  constexpr std::size_t kHole = std::size_t{64} << 10;
  save(store(), "first", {});
  std::mt19937 generator(1);
  // With a twin, inline with parity, and in a file with two groups.
  for (const std::size_t size : {std::size_t{900}, std::size_t{90'000}, kGroupSize + 300'000}) {
    const State state = {{"x", random_bytes(size, size)}};
    save(store(), "a", state);
    const std::string pack = pack_files(*backend_).back();
    const MemoryBackend::Files sound = backend_->files();
    const std::size_t length = sound.at(pack)->size();
    const std::size_t body = size_without_parity(length).value_or(length);
    std::vector<std::size_t> places = {0, body - 1, body - std::min(body, kHole / 2 + 1),
                                       length - 1};
    for (int i = is_thorough() ? 200 : kSanitized || size > kMiB ? 0 : 8; i > 0; --i)
      places.push_back(generator() % length);
    if (size > kGroupSize) places.push_back(kGroupSize - kHole / 2 + 1);
    for (const std::size_t at : places) {
      for (const bool is_hole : {false, true}) {
        SCOPED_TRACE(testing::Message()
                     << size << " bytes, at " << at << (is_hole ? ", a hole" : ""));
        Bytes bytes = *sound.at(pack);
        bytes[at] ^= std::byte{4};
        if (is_hole) std::fill_n(&bytes[at], std::min(kHole, length - at), std::byte{0});
        if (bytes == *sound.at(pack)) continue;
        const auto damaged = std::make_shared<MemoryBackend>(sound);
        damaged->put(pack, bytes);
        const Store copy(damaged, {.threads = 1});
        ASSERT_EQ(load(copy, "a"), state);
        const CheckResult check = copy.check({.deep = true});
        ASSERT_TRUE(check.hurt.empty() && check.damage.size() == 1);
        ASSERT_THAT(copy.repair().check.damage, IsEmpty());
        ASSERT_TRUE(*damaged->files().at(pack) == *sound.at(pack));
      }
    }
  }
}

TEST_F(Healing, ALoadReportsWhatItSurvivedAndGcWritesASoundCopy) {
  const State state = sample_state(1);
  save(store(), "a", state);
  const std::string pack = pack_files(*backend_).at(0);
  backend_->flip_byte(pack, 100'000);
  std::vector<std::string> messages;
  Hooks hooks;
  hooks.survived_damage = [&](const std::string& message) { messages.push_back(message); };
  EXPECT_EQ(load(store(), "a", {.hooks = hooks}), state);
  EXPECT_THAT(messages, ElementsAre(HasSubstr(pack)));
  store().gc();
  EXPECT_EQ(backend_->used_bytes(pack), 0);
  EXPECT_THAT(store().check({.deep = true}).damage, IsEmpty());
  EXPECT_EQ(load(store(), "a"), state);
}

TEST_F(Healing, ASectorThatCannotBeReadIsRebuilt) {
  struct BadSector final : FileReader {
    explicit BadSector(Bytes all) : bytes(std::move(all)) {}
    std::uint64_t size() const override { return bytes.size(); }
    std::size_t read(std::uint64_t offset, MutableByteSpan into) override {
      if (offset <= 50'000 && offset + into.size() > 50'000) throw IoError(EIO, "bad sector");
      std::copy_n(&bytes[offset], into.size(), into.begin());
      return into.size();
    }
    Bytes bytes;
  };
  save(store(), "a", sample_state(1));
  BadSector file(*backend_->files().at(pack_files(*backend_).at(0)));
  const GroupRanges ranges = ranges_of_group(size_without_parity(file.size()).value(), 0);
  const AlignedBuffer buffer(ranges.data.size);
  const MutableByteSpan data(buffer.data(), ranges.data.size);
  read_what_is_left(file, 0, data);
  const ByteSpan all = file.bytes;
  EXPECT_TRUE(
      mend_group(data, all.subspan(ranges.parity.offset), all.subspan(ranges.checksums.offset)));
  EXPECT_TRUE(std::ranges::equal(data, all.first(data.size())));
}

TEST_F(Healing, SavesAndPushesScrubAllThatTheyReuseInTurn) {
  constexpr int kTurns = 3;
  State state = {{"frozen", random_bytes(kTurns * 4 * kMiB, 1)}};
  const auto backup = std::make_shared<MemoryBackend>();
  save(store(), "run/0", state);
  store().push(Store(backup));
  for (MemoryBackend* files : {backend_.get(), backup.get()}) {
    for (const std::size_t mebibyte : {1, 6})
      ruin_byte(*files, pack_files(*files).at(0), mebibyte * kMiB + 5);
  }
  for (int step = 1; step <= kTurns + 1; ++step) {
    state["x"] = random_bytes(10, step);
    backend_->take_bytes_read();
    save(store(), "run/" + std::to_string(step), state);
    // A prune in between must not disturb the turns.
    for (int i = 0; i < kTurns - 1; ++i) append_record(*backend_, {RemoveName{{"none", "none"}}});
  }
  EXPECT_THAT(store().check({.deep = true}).hurt, IsEmpty());
  store().push(Store(backup));
  EXPECT_THAT(Store(backup).check({.deep = true}).hurt, IsEmpty());

  store().gc();
  backend_->take_bytes_read();
  save(store(), "run/9", state);
  EXPECT_LT(backend_->take_bytes_read(), state.at("frozen").size() / 2);
}

TEST_F(Healing, ASaveRewritesADamagedNodeAtOnce) {
  const State state = {{"x", random_bytes(9 * kMiB, 1)}};
  const Address root = save(store(), "run/1", state).address;
  const PackRef pack = pack_added_by(*backend_, 1);
  for (const auto& [address, slot] : read_pack_table(*backend_, pack)) {
    if (address == root) ruin_byte(*backend_, pack_file(pack.id), slot.offset);
  }
  save(store(), "run/2", state, {.parent = ""});
  EXPECT_EQ(load(store(), "run/1"), state);
}

TEST_F(Healing, RepairFetchesFromABackupWhatIsLost) {
  const Model model = fill_with_history(store());
  const Store backup(std::make_shared<MemoryBackend>());
  store().push(backup);
  const std::vector<std::string> packs = pack_files(*backend_);
  ruin_byte(*backend_, packs.at(1), 100);
  ruin_byte(*backend_, packs.at(1), 12'000);
  ruin_byte(*backend_, packs.back(), 10);
  EXPECT_FALSE(store().repair().check.hurt.empty());

  const MemoryBackend::Files before = backend_->files();
  EXPECT_THAT(store().repair({.dry_run = true, .from = &backup}).actions,
              testing::Contains(HasSubstr("fetch")));
  EXPECT_EQ(backend_->files(), before);
  EXPECT_THAT(store().repair({.from = &backup}).check.hurt, IsEmpty());
  store().gc();
  EXPECT_EQ(load_all(store()), model);
  EXPECT_THAT(store().check({.deep = true}).damage, IsEmpty());
}

TEST_F(Healing, RecentSavesOutliveAPurgeOfOldFilesAndRepairClearsAwayTheRest) {
  using std::chrono::days;
  const auto now = fs::file_time_type::clock::now();
  const Store store(folder_);
  Model recent;
  for (int step = 0; step < 6; ++step) {
    if (step == 2) store.gc();
    for (const fs::path& file : step == 4 ? files_in(folder_) : std::vector<fs::path>())
      fs::last_write_time(file, now - days(40));
    const State state = {{"frozen", random_bytes(2 * kMiB, 1)},
                         {"x", random_bytes(2 * kMiB, 2 + step)}};
    save(store, "run/" + std::to_string(step), state);
    if (step == 0 || step >= 4)
      recent["run/" + std::to_string(step)] = state;  // 0 is with the base.
  }
  for (const fs::path& file : files_in(folder_)) {
    if (fs::last_write_time(file) < now - days(30)) fs::remove(file);
  }
  EXPECT_EQ(load(Store(folder_), "run/5"), recent.at("run/5"));
  EXPECT_THAT(store.check().advice, HasSubstr("deletes old files"));
  EXPECT_TRUE(store.repair().check.ok);
  store.gc();
  EXPECT_EQ(load_all(store), recent);
  EXPECT_THAT(store.check({.deep = true}).damage, IsEmpty());
}

TEST_F(Healing, ACopyMadeBesideAWriterAndGcLoadsOrLeadsToRepair) {
  std::vector<MemoryBackend::Files> moments;
  Model ever;
  State state = {{"weights", random_weights(6000, 2, 1)}, {"frozen", random_bytes(9000, 2)}};
  for (int step = 0; step < 8; ++step) {
    save(store(), "run/" + std::to_string(step),
         ever["run/" + std::to_string(step)] = state = drifted(state, step));
    moments.push_back(backend_->files());
    store().prune("run/", {.keep_last = 2});
    if (step % 2 == 1) store().gc();
    moments.push_back(backend_->files());
  }
  std::mt19937 generator(1);
  for (int trial = 0; trial < (is_thorough() ? 2000 : 60 / kSweepStep) && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    // Each folder is copied at another moment.
    MemoryBackend::Files files = {{"config", moments[0].at("config")},
                                  {"canary", moments[0].at("canary")}};
    const std::size_t first = generator() % (moments.size() - 4);
    for (const char* folder : {"log/", "spare-log/", "packs/", "spare-packs/", "summaries/"}) {
      for (const auto& file : moments[first + generator() % 5]) {
        if (file.first.starts_with(folder)) files.insert(file);
      }
    }
    const Store copy(std::make_shared<MemoryBackend>(files), {.threads = 1});
    try {
      for (const auto& [name, loaded] : load_all(copy)) EXPECT_EQ(loaded, ever.at(name));
    } catch (const CorruptError& error) {
      EXPECT_THAT(error.what(), HasSubstr("tensorcas repair"));
    }
    for (const Hurt& hurt : copy.repair().check.hurt) copy.remove(hurt.name.text);
    save(copy, "next", state);
    copy.gc();
    EXPECT_EQ(load_all(copy).at("next"), state);
  }
}

}  // namespace
}  // namespace tensorcas::test
