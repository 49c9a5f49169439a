// The index is derived: losing or damaging it loses nothing and misleads nobody.

#include <fcntl.h>
#include <lmdb.h>
#include <sys/file.h>

#include <random>

#include "store/index/errors.h"
#include "store/index/index_file.h"
#include "store/index/table_import.h"
#include "store/log/log_files.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

class Indexes : public FolderTest {
 protected:
  Indexes() {
    for (int i = 0; i < 40; ++i) {
      names_.push_back("step-" + std::to_string(i));
      save(store_, names_.back(), state_of(i));
    }
  }

  static State state_of(int step) { return {{"x", random_bytes(100, step)}}; }
  fs::path data_file() const { return folder_ / "index/data.mdb"; }

  void expect_sound() {
    EXPECT_TRUE(store_.contains("step-17"));
    EXPECT_EQ(store_.latest(), names_.back());
    EXPECT_EQ(load(store_, "step-3"), state_of(3));
    EXPECT_EQ(store_.names(), names_);
  }

  /// Changes the index through LMDB and seals it again: damage that leaves no trace on the file.
  void tamper(const std::function<void(MDB_cursor*)>& change) {
    IndexFile file(folder_ / "index");
    // NOLINTNEXTLINE: a Table is one cursor, which nothing else has a reason to reach.
    file.write([&](Table& table) { change(*reinterpret_cast<MDB_cursor**>(&table)); });
  }

  Store store_{folder_};
  std::vector<std::string> names_;
};

TEST_F(Indexes, ADeletedOneIsRebuilt) {
  for (const fs::path& path : {folder_ / "index", data_file(), folder_ / "index/seal"}) {
    fs::remove_all(path);
    expect_sound();
    EXPECT_TRUE(fs::exists(data_file()));
  }
}

TEST_F(Indexes, OneThatWasCutOrOverwrittenIsRebuilt) {
  std::mt19937 generator(1);
  for (int trial = 0; trial < 20; ++trial) {
    Bytes bytes = read_file(data_file());
    if (trial % 2 == 0) bytes.resize(generator() % 40'000);
    for (int flip = 0; flip < 100 && !bytes.empty(); ++flip) {
      bytes[generator() % std::min<std::size_t>(bytes.size(), 60'000)] ^= std::byte{0x40};
    }
    write_file(data_file(), bytes);
    expect_sound();
  }
}

TEST_F(Indexes, AWriteWithinATickOfTheClockIsNoticed) {
  IndexFile(folder_ / "index").write([](Table& table) { table.put("z", {}); });
  EXPECT_LT(fs::last_write_time(data_file()),
            fs::file_time_type::clock::now() - std::chrono::milliseconds(500));
}

TEST_F(Indexes, QuestionsAboutNamesMatchAModel) {
  std::mt19937 generator(1);
  const auto random_name = [&] {
    std::string name(generator() % 8 == 0 ? 255 : 0, 'a');
    for (auto length = 1 + generator() % 9; length > 0; --length) name += "ab//"[generator() % 4];
    return name;
  };
  const Address root = store_.list().front().address;
  for (int step = 0; step < 400 / kSweepStep; ++step) {
    const std::string name = random_name();
    const bool removes = std::erase(names_, name) != 0 && step % 2 == 0;
    const Change change = removes ? Change(RemoveName{{kSnapshots, name}})
                                  : SetName{{{kSnapshots, name}, root, step}};
    append_record(*local_backend(folder_), {change});
    if (!removes) names_.push_back(name);

    std::string prefix = step % 10 == 0 ? "step-" : random_name();
    prefix.resize(prefix.size() - generator() % std::min<std::size_t>(prefix.size() + 1, 7));
    std::vector<std::string> expected = names_;
    std::erase_if(expected, [&](const std::string& each) { return !covers(prefix, each); });
    ASSERT_EQ(store_.names(prefix), expected);
    ASSERT_EQ(store_.latest(prefix),
              expected.empty() ? std::nullopt : std::optional(expected.back()));
  }
}

TEST_F(Indexes, OneThatIsCutDuringAnOperationIsRebuilt) {
  Snapshot snapshot = store_.open("step-3");
  fs::resize_file(data_file(), 100);
  EXPECT_EQ(snapshot.plan({{0}}).at(0).size, 100);
}

TEST_F(Indexes, NoSingleLostOrAlteredEntryMisleads) {
  for (const bool lose : {true, false}) {
    for (int position = 0; position < 320; position += is_thorough() ? 1 : 9 * kSweepStep) {
      SCOPED_TRACE(position);
      fs::remove_all(folder_ / "index");
      store_.stats();
      tamper([&](MDB_cursor* cursor) {
        MDB_val key{};
        MDB_val value{};
        for (int i = 0; i <= position; ++i) {
          ASSERT_EQ(mdb_cursor_get(cursor, &key, &value, i == 0 ? MDB_LAST : MDB_PREV), 0);
        }
        std::string altered(static_cast<char*>(value.mv_data), value.mv_size);
        std::string same_key(static_cast<char*>(key.mv_data), key.mv_size);
        altered.back() ^= 1;
        key.mv_data = same_key.data();
        value.mv_data = altered.data();
        ASSERT_EQ(lose ? mdb_cursor_del(cursor, 0) : mdb_cursor_put(cursor, &key, &value, 0), 0);
      });
      for (int i = 0; i < 40; ++i) ASSERT_EQ(load(store_, names_[i]), state_of(i));
      expect_sound();
    }
  }
}

TEST_F(Indexes, OneFromAnotherHistoryIsRebuilt) {
  const Store reader(folder_, {.readonly = true});
  EXPECT_EQ(reader.names(), names_);
  for (const char* log : {"log", "spare-log"}) fs::remove(files_in(folder_ / log).back());
  save(store_, names_.back() = "another", {});
  expect_sound();
  EXPECT_EQ(reader.names(), names_);
}

TEST_F(Indexes, SoIsOneWhoseHistoryEndsInTheSameChange) {
  const Store reader(folder_, {.readonly = true});
  for (const char* name : {"one", "another"}) {
    for (const char* log : {kLogFolder, kSpareLogFolder}) {
      for (const int number : {41, 42}) fs::remove(folder_ / log_file(number, log));
    }
    save(store_, name, {});
    store_.remove("step-0");
    EXPECT_EQ(reader.latest(), name);
  }
}

TEST_F(Indexes, AnUnusableFolderIsPassedOver) {
  fs::remove_all(folder_ / "index");
  write_file(folder_ / "index", {});
  expect_sound();
  EXPECT_THAT(files_in(root_ / "cache"), testing::Not(IsEmpty()));

  fs::remove_all(root_ / "cache");
  write_file(root_ / "cache", {});
  expect_sound();
}

TEST_F(Indexes, AStoppedProcessThatHoldsTheLockBlocksNobodyForGood) {
  if (kSanitized) GTEST_SKIP() << "it only waits ten seconds";
  const FileDescriptor holder((folder_ / "index").c_str(), O_RDONLY);
  ASSERT_EQ(flock(holder.get(), LOCK_EX), 0);
  save(store_, names_.emplace_back("more"), {});
  expect_sound();
}

/// Three packs of 1,000 objects, of which the last ten are in each. The first is of deltas whose
/// bases are in the second, except that of its first delta.
class TableImports : public FolderTest {
 protected:
  static constexpr std::size_t kStep = 700;

  TableImports() {
    for (std::uint32_t pack = 0; pack < 3; ++pack) {
      std::vector<PackEntry> entries;
      for (std::uint32_t i = 0; i < 1000; ++i) {
        Slot& slot = entries.emplace_back(PackEntry{address(i < 990 ? pack : 3, i), {}}).slot;
        slot = {.offset = i, .stored_size = 1, .size = 1};
        if (pack > 0 || i >= 990) continue;
        slot.codec = Codec::kChanges;
        slot.lineage = {.base = address(i > 0 ? 1 : 4, i)};
        slot.depth = 1;
      }
      const PackRef ref{new_pack_id(1), 70'000};
      tables_.emplace_back(ref, encode_pack_table(ref.id, entries));
      log_.records.push_back({pack + 1, 0, {AddPack{ref}}});
    }
  }

  static Address address(std::uint32_t pack, std::uint32_t i) {
    return address_of(Form::kChunk, WireWriter().put(pack).put(i).bytes());
  }

  void update(const std::function<void(Index&)>& body) {
    file_.write([&](Table& table) {
      Index index(table);
      index.catch_up(log_, 0);
      body(index);
      index.finish();
    });
  }

  bool take_step(TableImport& rows) {
    update([&](Index& index) { rows.step(index); });
    return rows.advance();
  }

  void expect_unread() {
    update([](Index& index) { EXPECT_EQ(index.head().unread_tables, 3); });
  }

  void import_all_and_check() {
    for (TableImport rows(tables_, {}, kStep); take_step(rows);) expect_unread();
    update([&](Index& index) {
      EXPECT_EQ(index.head().unread_tables, 0);
      EXPECT_EQ(index.head().chunks, 3 * 990 + 10);
      EXPECT_EQ(index.head().missing_bases, 1);
      EXPECT_TRUE(index.may_be_a_base(address(4, 0)));
      for (std::uint32_t i = 1; i < 990; ++i) {
        EXPECT_EQ(index.locations(address(0, i)).at(0).whole().pack, tables_[1].first.id);
        EXPECT_EQ(index.locations(address(2, i)).at(0).copy.slot.offset, i);
      }
      for (std::uint32_t i = 990; i < 1000; ++i) {
        std::vector<PackId> packs;
        for (const Location& each : index.locations(address(3, i))) packs.push_back(each.copy.pack);
        EXPECT_THAT(packs,
                    ElementsAre(tables_[2].first.id, tables_[1].first.id, tables_[0].first.id));
      }
    });
  }

  IndexFile file_{root_ / "index"};
  PackTables tables_;
  LogTail log_;
};

TEST_F(TableImports, AddEveryCopyWithTheNewestFirst) { import_all_and_check(); }

TEST_F(TableImports, OneThatStoppedHalfwayIsFinishedByTheNext) {
  TableImport stopped(tables_, {}, kStep);
  ASSERT_TRUE(take_step(stopped) && take_step(stopped));
  import_all_and_check();
}

TEST_F(TableImports, TablesStayUnreadIfTheIndexIsReplacedHalfway) {
  TableImport rows(tables_, {}, kStep);
  ASSERT_TRUE(take_step(rows));
  file_.discard();
  while (take_step(rows)) continue;
  expect_unread();
  import_all_and_check();
}

using Tables = FolderTest;

TEST_F(Tables, AConnectionOutlivesItsFolder) {
  IndexFile file(root_ / "index");
  file.write([](Table& table) { table.put("old", {}); });
  fs::remove_all(root_ / "index");
  IndexFile(root_ / "index").write([](Table& table) { table.put("new", {}); });
  file.read([](Table& table) { EXPECT_TRUE(table.get("new") && !table.get("old")); });
}

TEST_F(Tables, APreparedWriteSeesWhatHappensBeforeIt) {
  const auto keys = [&] {
    std::string found;
    IndexFile(root_ / "index").read([&](Table& table) {
      table.scan("k", [&](std::string_view key, ByteSpan /*value*/) {
        found += key;
        return true;
      });
    });
    return found;
  };
  IndexFile file(root_ / "index");
  const auto put_after = [&](const char* key, const std::function<void()>& meanwhile) {
    file.prepare_to_write();
    meanwhile();
    file.write([&](Table& table) { table.put(key, {}); });
    return keys();
  };
  EXPECT_EQ(put_after("k1", [] {}), "k1");
  EXPECT_EQ(put_after("k2", [] {}), "k1k2");
  const auto another_writes = [&] {
    IndexFile(root_ / "index").write([](Table& table) { table.put("k3", Bytes(100'000)); });
  };
  EXPECT_EQ(put_after("k4", another_writes), "k1k2k3k4");
  EXPECT_EQ(put_after("k5", [&] { fs::remove_all(root_ / "index"); }), "k5");
}

TEST_F(Tables, BehaveLikeAnOrderedMap) {
  std::mt19937 generator(1);
  std::map<std::string, std::string> model;
  IndexFile(root_ / "index").write([&](Table& table) {
    for (int step = 0; step < 3000; ++step) {
      const std::string prefix(1, "\0abc"[generator() % 4]);
      const std::string key = prefix + std::to_string(generator() % 60);
      if (generator() % 3 == 0) {
        table.erase(key);
        model.erase(key);
      } else {
        table.put(key, bytes_of(model[key] = std::string(generator() % 3000, 'v')));
      }
      std::map<std::string, std::string> found;
      table.scan(prefix, [&](std::string_view each, ByteSpan value) {
        return found.emplace(each, text_of(value)).second;
      });
      ASSERT_EQ(found, (std::map(model.lower_bound(prefix), model.lower_bound(prefix + '~'))));
      ASSERT_EQ(table.get(key).has_value(), model.contains(key));
    }
  });
}

TEST_F(Tables, OutgrowTheirFirstMap) {
  if (kSanitized) GTEST_SKIP() << "too slow under a sanitizer";
  const Bytes value = random_bytes(100'000, 1);
  IndexFile reader(root_ / "index");
  reader.read([](Table& table) { EXPECT_FALSE(table.get("k2999")); });
  IndexFile(root_ / "index").write([&](Table& table) {
    for (int i = 0; i < 3000; ++i) table.put("k" + std::to_string(i), value);
  });
  reader.read(
      [&](Table& table) { EXPECT_EQ(text_of(table.get("k2999").value()), text_of(value)); });
}

}  // namespace
}  // namespace tensorcas::test
