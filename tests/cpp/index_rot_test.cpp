// Rot changes the bytes of the index and leaves its size and times alone. Whatever it hits, the
// index gives the right answer or throws IndexDamaged.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <random>

#include "store/index/errors.h"
#include "store/index/index_file.h"
#include "support/bytes.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

class IndexRot : public FolderTest {
 protected:
  using Entries = std::map<std::string, std::string>;
  struct Version {
    std::string data, seal;
    Entries entries;
  };

  static constexpr int kKeys = 1200;

  /// Long keys make the tree deep, and several writes leave free lists and old versions of pages.
  IndexRot() {
    for (int round = 0; round < 4; ++round) {
      older_ = sound_;
      IndexFile(index_).write([&](Table& table) {
        for (int i = 0; i < kKeys; ++i) {
          if (round == 0 || below(30) == 0) put(table, sound_.entries, i);
        }
      });
      sound_.data = string_of(read_file(index_ / "data.mdb"));
      sound_.seal = string_of(read_file(index_ / "seal"));
    }
  }

  std::size_t below(std::size_t limit) { return generator_() % limit; }

  static std::string label(int i) { return "#" + std::to_string(10'000 + i); }
  /// In order, and the first half unlinked.
  static std::string key(int i) {
    i = std::clamp(i, 0, kKeys - 1);
    return (i < kKeys / 2 ? Table::kUnlinkedPrefix : 'k') + label(i) + std::string(250, '.');
  }

  void put(Table& table, Entries& entries, int i) {
    const std::size_t size = below(below(40) == 0 ? 3 * page_size_ : page_size_ / 8);
    std::string& value = entries[key(i)] = std::to_string(generator_()) + std::string(size, 'v');
    table.put(key(i), bytes_of(value));
  }

  /// Gives the files these bytes, and makes the seal agree with the file's size and times.
  void install(const std::string& data, std::string seal) const {
    const auto overwrite = [&](const char* name, const std::string& bytes) {
      const FileDescriptor file((index_ / name).c_str(), O_WRONLY);
      ASSERT_EQ(pwrite(file.get(), bytes.data(), bytes.size(), 0), bytes.size());
      ASSERT_EQ(ftruncate(file.get(), std::ssize(bytes)), 0);
    };
    overwrite("data.mdb", data);
    struct stat status {};
    ASSERT_EQ(stat((index_ / "data.mdb").c_str(), &status), 0);
    const auto ns = [](const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
    const std::int64_t stamp[] = {static_cast<std::int64_t>(status.st_ino), status.st_size,
                                  ns(status.st_mtim), ns(status.st_ctim)};
    std::memcpy(&seal[8], stamp, sizeof stamp);
    overwrite("seal", seal);
  }

  /// Returns the number of a key that lies near the damage, if there is one.
  int rot(std::string& data, std::string& seal) {
    const std::size_t pages = (data.size() - 2 * Table::kMaxValueSize) / page_size_;
    // The free lists tend to lie at the end.
    const std::size_t page = below(20) == 0   ? below(2)
                             : below(10) == 0 ? pages - 1 - below(8)
                                              : below(pages);
    char* const start = &data[page * page_size_];
    const std::string before(start, page_size_);
    const auto flip = [&](char& byte) { byte = static_cast<char>(byte ^ 1 << below(8)); };
    switch (below(8)) {
      case 0:
        std::fill_n(start, page_size_, 0);
        break;
      case 1:
        if (char* other = &data[below(pages) * page_size_]; other != start) {
          std::swap_ranges(start, start + page_size_, other);
        }
        break;
      case 2:  // The disk has lost a write.
        older_.data.copy(start, page_size_, std::min(page * page_size_, older_.data.size()));
        break;
      case 3:
        flip(below(4) == 0 ? seal[below(seal.size())] : start[below(page_size_)]);
        break;
      case 4:  // The header of a node, and the start of its key.
        flip(start[std::max<std::size_t>(before.find('#', below(page_size_)) % page_size_, 9) - 9 +
                   below(10)]);
        break;
      default:
        flip(start[below(page < 2 ? 152 : 28)]);
    }
    const std::size_t found = before.find("#1");
    const bool has_label = found < page_size_ - 6 && std::isdigit(before[found + 2] & 0xff) != 0;
    return has_label ? std::stoi(before.substr(found + 2, 4)) : static_cast<int>(below(kKeys));
  }

  static void expect_entry(Table& table, const Entries& entries, int i) {
    const auto value = table.get(key(i));
    ASSERT_EQ(value.has_value(), entries.contains(key(i))) << i;
    ASSERT_TRUE(!value || text_of(*value) == entries.at(key(i))) << i;
  }

  static Entries scan_all(Table& table) {
    Entries found;
    for (const char prefix : {Table::kUnlinkedPrefix, 'k'}) {
      table.scan({&prefix, 1}, [&](std::string_view each, ByteSpan value) {
        return found.emplace(each, text_of(value)).second;
      });
    }
    return found;
  }

  static bool notices(const std::function<void()>& work) {
    try {
      work();
      return false;
    } catch (const IndexDamaged&) {
      return true;
    }
  }

  const std::size_t page_size_ = std::min<std::size_t>(sysconf(_SC_PAGESIZE), 32 << 10);
  const fs::path index_ = root_ / "index";
  std::mt19937 generator_{1};
  Version older_, sound_;
};

TEST_F(IndexRot, NeverCrashesOrMisleads) {
  const int trials = (is_thorough() ? 8000 : 300) / kSweepStep;
  int noticed = 0;
  for (int trial = 0; trial < trials && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    Version version = sound_;
    const int near = rot(version.data, version.seal);
    install(version.data, version.seal);
    if (version.seal.compare(0, 8, sound_.seal, 0, 8) != 0) continue;  // It is replaced unopened.

    const auto read = [&](Table& table) {
      for (int i = near - 4; i < near + 8; ++i) expect_entry(table, version.entries, i);
    };
    // The erases approach the damage from one side, so that LMDB comes upon it as a neighbour.
    const auto write = [&](Table& table) {
      const int direction = below(2) == 0 ? 1 : -1;
      const int count = 1 + static_cast<int>(below(below(8) == 0 ? 80 : 8));
      const int end = near - direction * static_cast<int>(below(6));
      for (int i = end - direction * count; i != end; i += direction) {
        if (below(5) == 0) {
          put(table, version.entries, i);
        } else {
          table.erase(key(i));
          version.entries.erase(key(i));
        }
        expect_entry(table, version.entries, i);
      }
    };
    noticed += notices([&] {
      IndexFile file(index_);
      if (trial % 3 != 0) file.write(write);
      IndexFile(index_).read(read);
      if (trial % 4 != 0) return;
      const auto scan = [&](Table& table) { EXPECT_TRUE(scan_all(table) == version.entries); };
      trial % 8 == 0 ? file.read(scan) : file.write(scan);
    });
  }
  std::printf("%d damaged indexes, %d noticed\n", trials, noticed);
  EXPECT_GT(noticed, trials / 3);
}

TEST_F(IndexRot, APowerCutLeavesAWholeVersionOrIsNoticed) {
  for (int trial = 0; trial < (is_thorough() ? 500 : 30) && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const std::size_t odds = std::size_t{1} << below(8);
    const auto lose_writes = [&](std::string bytes, const std::string& older, std::size_t unit) {
      for (std::size_t at = 0; at < std::min(bytes.size(), older.size()); at += unit) {
        if (below(odds) == 0) older.copy(&bytes[at], std::min(unit, bytes.size() - at), at);
      }
      return bytes;
    };
    const std::string data = lose_writes(sound_.data, older_.data, page_size_);
    install(data, lose_writes(sound_.seal, older_.seal, 512));
    notices([&] {
      IndexFile(index_).read([&](Table& table) {
        const Entries found = scan_all(table);
        EXPECT_TRUE(found == sound_.entries || found == older_.entries);
      });
    });
  }
}

TEST_F(IndexRot, AnOperationLooksOnlyNearItsKeysAndHidesNoOtherDamage) {
  std::string data = sound_.data;
  for (std::size_t at = 0; (at = data.find(label(100), at)) != std::string::npos;) {
    // A branch may name the key too.
    constexpr std::size_t kFlags = 10;
    constexpr char kLeaf = 2;
    data[at] = data[at - at % page_size_ + kFlags] == kLeaf ? '$' : '#';
    ++at;
  }
  install(data, sound_.seal);

  IndexFile file(index_);
  file.write([&](Table& table) {
    put(table, sound_.entries, 900);
    table.erase(key(1000));
  });
  file.read([&](Table& table) { expect_entry(table, sound_.entries, 900); });
  EXPECT_TRUE(notices([&] { file.read([](Table& table) { table.get(key(100)); }); }));

  file.discard();
  file.read([](Table& table) { EXPECT_THAT(scan_all(table), IsEmpty()); });
}

TEST_F(IndexRot, SoundPagesAreNeverTakenForDamaged) {
  IndexFile kept(index_);
  for (int round = 0; round < (is_thorough() ? 2000 : 60) && !HasFailure(); ++round) {
    IndexFile fresh(index_);
    (below(2) == 0 ? kept : fresh).write([&](Table& table) {
      const int first = static_cast<int>(below(kKeys));
      const int end = first + static_cast<int>(below(round % 10 == 0 ? 400 : 10));
      for (int i = first; i < end; ++i) {
        if (round % 3 == 0) {
          table.erase(key(i));
          sound_.entries.erase(key(i));
        } else {
          put(table, sound_.entries, i);
        }
      }
    });
    if (round % 10 != 9) continue;
    (below(2) == 0 ? kept : fresh).read([&](Table& table) {
      EXPECT_TRUE(scan_all(table) == sound_.entries);
    });
  }
}

TEST_F(IndexRot, AConnectionWorksOnBothSidesOfAFork) {
  IndexFile file(index_);
  file.write([&](Table& table) { put(table, sound_.entries, 1); });
  const pid_t child = in_child([&] { file.write([](Table& table) { table.erase(key(2)); }); });
  EXPECT_EQ(status_of(child), 0);
  sound_.entries.erase(key(2));
  file.read([&](Table& table) { EXPECT_TRUE(scan_all(table) == sound_.entries); });
}

}  // namespace
}  // namespace tensorcas::test
