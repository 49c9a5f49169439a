// Damage to any file is reported, never returned as data, and healed by saving again.

#include <random>
#include <set>

#include "store/log/commit.h"
#include "store/log/compaction.h"
#include "store/log/log_files.h"
#include "support/checksum.h"
#include "tests/cpp/support/disk.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

enum class Harm { kFlip, kZero, kCut, kDelete };
constexpr std::array kHarmNames = {"flip", "zero", "cut", "delete"};

void inflict(Harm harm, const fs::path& file, std::mt19937& generator) {
  Bytes bytes = read_file(file);
  // A pack's metadata is at its end, and the index ends in padding.
  const std::size_t size =
      file.filename() == "data.mdb" ? bytes.size() - (256 << 10) : bytes.size();
  const std::size_t at =
      size - 1 - generator() % (generator() % 2 == 0 ? size : std::min<std::size_t>(size, 1200));
  if (harm == Harm::kFlip) bytes[at] ^= std::byte{1} << generator() % 8;
  if (harm == Harm::kZero)
    std::fill_n(&bytes[at], std::min<std::size_t>(size - at, 1 + generator() % 4096), std::byte{0});
  if (harm == Harm::kCut) bytes.resize(at);
  harm == Harm::kDelete ? void(fs::remove(file)) : write_file(file, bytes);
}

class AnyDamage : public FolderTest, public testing::WithParamInterface<Harm> {
 protected:
  AnyDamage() {
    const auto shared = std::make_shared<MemoryBackend>();  // Its packs are files of their own.
    model_ = fill_with_history(Store(shared));
    write_files(shared->files(), folder_);
    const Store store(folder_);
    save(store, "gone", {{"y", random_bytes(100, 9)}});
    store.remove("gone");
    {
      ReplayedLog log(*backend_);
      write_summary(*backend_, log);
      trim_log(*backend_, log, log.summarized());
    }
    save(store, "twice", {});  // Losing the last record would bring this version back.
    save(store, "twice",
         model_["twice"] = {{"constant", Bytes(5000)}, {"x", random_bytes(3000, 9)}});
    files_ = files_of(folder_);
  }

  /// The names that raise an error. The others must give the right bytes.
  std::set<std::string> failing(const Store& store) const {
    std::set<std::string> names;
    for (const auto& [name, state] : model_) {
      try {
        EXPECT_EQ(load(store, name), state) << name;
      } catch (const CorruptError&) {
        names.insert(name);
      }
    }
    return names;
  }

  void expect_exact(const Store& store, const CheckResult& check) const {
    std::set<std::string> hurt;
    for (const Hurt& each : check.hurt) {
      hurt.insert(each.name.text);
      if (each.is_lost) continue;
      State expected = model_.at(each.name.text);
      for (const KeyPath& key : each.tensors) expected.erase(to_string(key));
      EXPECT_EQ(load(store, each.name.text, {.skip_damaged = true}), expected);
    }
    // C++ loads do not read the structure.
    for (const Hurt& each : check.hurt) {
      if (!each.is_lost && each.tensors.empty()) hurt.erase(each.name.text);
    }
    EXPECT_EQ(failing(store), hurt);
  }

  bool spells_a_later_version() const {
    return fs::exists(folder_ / "config") &&
           testing::Value(std::string(text_of(read_file(folder_ / "config"))),
                          testing::ContainsRegex("\"version\":[3-9]"));
  }

  /// Returns whether a snapshot was hurt.
  bool recover(bool by_repair) const {
    const Store store(folder_, {.threads = 1});
    const bool is_hurt = !failing(store).empty();
    const CheckResult found = store.check({.deep = true});
    EXPECT_TRUE(!is_hurt ||
                (!found.ok && found.advice.find("tensorcas repair") != std::string::npos));
    if (by_repair) {
      const CheckResult left = store.repair().check;
      EXPECT_LE(left.hurt.size(), found.hurt.size());
      store.gc();
      expect_exact(store, left);
    }
    for (const auto& [name, state] : model_) save(store, "again/" + name, state);
    EXPECT_THAT(failing(store), IsEmpty());
    EXPECT_TRUE(store.repair().check.ok);
    store.gc();
    EXPECT_THAT(store.check({.deep = true}).damage, IsEmpty());
    EXPECT_THAT(failing(store), IsEmpty());
    return is_hurt;
  }

  std::shared_ptr<Backend> backend_ = local_backend(folder_);
  Model model_;
  MemoryBackend::Files files_;
};

TEST_P(AnyDamage, ToAnyFileIsSurvivedOrReportedAndThenHealed) {
  std::vector<std::string> names = {"index/data.mdb", "index/seal"};
  for (const auto& [name, bytes] : files_) {
    if (!name.starts_with("reserve") && !bytes->empty())
      names.insert(names.end(), name.starts_with("packs/") ? 2 : 1, name);
  }
  const int rounds = !is_thorough() ? 1 : GetParam() == Harm::kDelete ? 4 : 40;
  std::mt19937 generator(1);
  int trials = 0;
  int hurtful = 0;
  for (std::size_t i = 0; i < rounds * names.size() && !HasFailure(); i += kSweepStep, ++trials) {
    const std::string& name = names[i % names.size()];
    SCOPED_TRACE(testing::Message() << name << " in trial " << i);
    write_files(files_, folder_);
    const Disk quick_syncs(root_, [](std::string_view /*call*/) { return Disk::Fate{}; });
    if (name.starts_with("index/") || generator() % 2 == 0) Store(folder_).names();
    // Every other time the parity or the twin is of no help.
    const bool is_unprotected = name.starts_with("packs/") && i % 2 == 0;
    if (is_unprotected) fs::remove(folder_ / ("spare-" + name));
    inflict(GetParam(), folder_ / name, generator);
    if (name == "config" && spells_a_later_version()) {
      EXPECT_ERROR(Store{folder_}, FormatError, "restore its file 'config'");
      continue;
    }
    const bool is_hurt = recover(generator() % 2 == 0);
    EXPECT_TRUE(!is_hurt || is_unprotected);
    hurtful += is_hurt ? 1 : 0;
  }
  std::printf("%d damaged stores, %d with a snapshot hurt\n", trials, hurtful);
  EXPECT_TRUE(kSanitized || hurtful > 0);
}

INSTANTIATE_TEST_SUITE_P(Kinds, AnyDamage,
                         testing::Values(Harm::kFlip, Harm::kZero, Harm::kCut, Harm::kDelete),
                         [](const auto& each) { return kHarmNames[each.index]; });

class DamagedLog : public FolderTest {
 protected:
  DamagedLog() { save(store_, "a", {}); }
  void lose(std::uint64_t number) const {
    for (const char* log : {kLogFolder, kSpareLogFolder})
      fs::remove(folder_ / log_file(number, log));
  }

  Store store_{folder_};
};

TEST_F(DamagedLog, EveryByteOfARecordIsCovered) {
  const Bytes sound = read_file(folder_ / log_file(1));
  for (std::size_t i = 0; i < sound.size(); ++i) {
    Bytes damaged = sound;
    damaged[i] ^= std::byte{1};
    EXPECT_ERROR(parse_record(damaged, 1), CorruptError, "log/00000000000000000001");
    EXPECT_THROW(parse_record(ByteSpan(sound).first(i), 1), CorruptError);
  }
}

TEST_F(DamagedLog, AGapIsNeverFilledByANewCommit) {
  for (const char* name : {"b", "c", "d"}) save(store_, name, {});
  lose(2);
  lose(3);
  fs::remove_all(folder_ / "index");
  EXPECT_ERROR(save(store_, "e", {}), CorruptError, "log/00000000000000000002 is missing");
  EXPECT_EQ(files_in(folder_ / "log").size(), 2);
}

TEST_F(DamagedLog, ANumberIsTakenAsLongAsItsSpareExists) {
  fs::remove(folder_ / log_file(1));
  const auto stuck = [] { return CaughtUp{}; };
  const auto prepare = [] { return std::vector<Change>{RecordsLost{}}; };
  EXPECT_ERROR(commit_record(*local_backend(folder_), stuck, prepare, {}), IoError, "exists");
}

TEST_F(DamagedLog, AGapIsSeenWhenTheIndexHasCaughtUpToIt) {
  const Store reader(folder_, {.readonly = true});
  EXPECT_TRUE(reader.contains("a"));
  for (const char* name : {"b", "c"}) save(store_, name, {});
  lose(2);
  EXPECT_ERROR(reader.names(), CorruptError, "log/00000000000000000002 is missing");
}

TEST_F(DamagedLog, ARecordFromANewerVersionIsNotSkippedOrRepaired) {
  WireWriter out;
  out.raw(bytes_of("tcas.log"))
      .put(std::uint64_t{2})
      .put(std::uint64_t{0})
      .put(std::uint8_t{200})
      .sized({});
  write_file(folder_ / log_file(2), out.put(checksum(out.bytes())).bytes());
  EXPECT_ERROR(store_.names(), FormatError, "upgrade tensorcas");
  EXPECT_ERROR(store_.repair(), FormatError, "upgrade tensorcas");
}

}  // namespace
}  // namespace tensorcas::test
