// Damage to packs and the log is reported, and never returned as data.

#include <random>

#include "store/checksum.h"
#include "store/wire.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

class Damage : public FolderTest {
 protected:
  Damage() { save(store_, "a", state_); }

  fs::path pack() const { return files_in(folder_ / "packs").at(0); }
  fs::path record(int number) const { return files_in(folder_ / "log").at(number - 1); }

  bool is_reported() {
    try {
      EXPECT_EQ(load(store_, "a"), state_);
      return false;
    } catch (const CorruptError&) {
      return true;
    }
  }

  Store store_{folder_};
  State state_ = sample_state(1);
};

TEST_F(Damage, AFlippedBitInAPackIsNeverReturned) {
  const Bytes sound = read_file(pack());
  std::mt19937 generator(1);
  int reported = 0;
  for (int trial = 0; trial < 120; ++trial) {
    Bytes damaged = sound;
    // Half land in the last bytes, among the nodes and the table.
    const std::size_t from_end = generator() % (trial % 2 == 0 ? sound.size() : 1500);
    damaged[sound.size() - 1 - from_end] ^= std::byte{1} << generator() % 8;
    write_file(pack(), damaged);
    if (trial % 4 < 2) fs::remove_all(folder_ / "index");
    reported += is_reported() ? 1 : 0;
    write_file(pack(), sound);
    fs::remove_all(folder_ / "index");
    ASSERT_FALSE(is_reported());
  }
  EXPECT_GE(reported, 90);
}

TEST_F(Damage, ACutPackIsReportedAndTheNextSaveHealsIt) {
  fs::resize_file(pack(), fs::file_size(pack()) / 2);
  EXPECT_ERROR(load(store_, "a"), CorruptError, pack().filename());
  save(store_, "b", state_);
  EXPECT_FALSE(is_reported());
}

TEST_F(Damage, ASecondCopyServesWhenTheFirstIsDamaged) {
  const fs::path first = pack();
  fs::rename(first, root_ / "hidden");
  save(store_, "b", state_);
  const fs::path second = pack();
  fs::rename(root_ / "hidden", first);
  write_file(second, Bytes(fs::file_size(second)));
  EXPECT_FALSE(is_reported());
}

TEST_F(Damage, OtherSnapshotsSurviveALostPack) {
  fs::remove(pack());
  save(store_, "b", sample_state(2));
  fs::remove_all(folder_ / "index");
  EXPECT_EQ(load(store_, "b"), sample_state(2));
  EXPECT_ERROR(load(store_, "a"), CorruptError, "in no readable pack");
}

TEST_F(Damage, EveryByteOfALogRecordIsCovered) {
  const Bytes sound = read_file(record(1));
  fs::remove_all(folder_ / "index");
  for (std::size_t i = 0; i < sound.size(); ++i) {
    Bytes damaged = sound;
    damaged[i] ^= std::byte{1};
    write_file(record(1), damaged);
    EXPECT_ERROR(store_.names(), CorruptError, "log/00000000000000000001");
    write_file(record(1), ByteSpan(sound).first(i));
    EXPECT_THROW(store_.names(), CorruptError);
  }
}

TEST_F(Damage, AGapInTheLogIsNeverFilledByANewCommit) {
  for (const char* name : {"b", "c", "d"}) save(store_, name, {});
  fs::remove(record(2));
  fs::remove(record(2));
  fs::remove_all(folder_ / "index");
  EXPECT_ERROR(save(store_, "e", {}), CorruptError, "log/00000000000000000002 is missing");
  EXPECT_EQ(files_in(folder_ / "log").size(), 2);
}

TEST_F(Damage, AGapIsSeenWhenTheIndexHasCaughtUpToIt) {
  const Store reader(folder_, {.readonly = true});
  EXPECT_TRUE(reader.contains("a"));
  for (const char* name : {"b", "c"}) save(store_, name, {});
  fs::remove(record(2));
  EXPECT_ERROR(reader.names(), CorruptError, "log/00000000000000000002 is missing");
}

TEST_F(Damage, ARecordFromANewerVersionIsNotSkipped) {
  WireWriter out;
  out.raw(as_bytes("tcas.log")).put(std::uint64_t{2}).put(std::uint8_t{200}).sized({});
  write_file(folder_ / "log/00000000000000000002", out.put(checksum(out.bytes())).bytes());
  EXPECT_ERROR(store_.names(), FormatError, "upgrade tensorcas");
}

}  // namespace
}  // namespace tensorcas::test
