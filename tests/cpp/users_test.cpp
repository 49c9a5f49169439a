// Stores that are somebody else's, shared, read-only or full. These use real users and mounts.

#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include "store/log/log_files.h"
#include "tests/cpp/support/disk.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

constexpr gid_t kTeam = 60'000;

class Users : public FolderTest {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "only root can act as two users";
    fs::permissions(root_, fs::perms::all);
  }

  void as_user(uid_t user, const std::function<void(const Store&)>& body) const {
    EXPECT_EQ(status_of(in_child([&] {
                ASSERT_TRUE(setgroups(1, &kTeam) == 0 && setgid(user) == 0 && setuid(user) == 0);
                umask(077);
                setenv("XDG_CACHE_HOME", (root_ / std::to_string(user)).c_str(), 1);
                body(Store(folder_));
              })),
              0);
  }
};

TEST_F(Users, WhoMayWriteToTheFolderShareAllOfTheStore) {
  for (const mode_t mode : {0770, 02770, 0777, 01777}) {
    const bool is_sticky = (mode & S_ISVTX) != 0;
    fs::remove_all(folder_);
    fs::create_directory(folder_);
    ASSERT_TRUE(chown(folder_.c_str(), 60'001, kTeam) == 0 && chmod(folder_.c_str(), mode) == 0);
    as_user(60'001, [](const Store& store) {
      fill_with_history(store);
      const Reader dies = store.reader();
      _exit(0);
    });
    as_user(60'002, [&](const Store& store) {
      save(store, "theirs", load(store, "run/4"));
      store.remove("run/4");
      // In a sticky folder, each user's gc deletes that user's files.
      EXPECT_EQ(store.gc().freed_bytes > 30'000, !is_sticky);
    });
    as_user(60'001, [&](const Store& store) {
      EXPECT_EQ(store.gc().freed_bytes > 30'000, is_sticky);
      EXPECT_EQ(load_all(store).size(), 2);
      EXPECT_TRUE(store.check({.deep = true}).ok);
    });
  }
}

TEST_F(Users, WhoMayOnlyReadCanLoadAndCheck) {
  const Model model = fill_with_history(Store(folder_));
  save(Store(folder_), "hurt", sample_state(1));
  const PackRef pack = pack_added_by(*local_backend(folder_), 8);
  write_file(folder_ / pack_file(pack.id), Bytes(pack.size));
  const std::vector<fs::path> before = files_in(folder_);
  as_user(60'001, [&](const Store& store) {
    EXPECT_EQ(load(store, "run/4"), model.at("run/4"));
    EXPECT_THROW(load(store, "hurt"), CorruptError);
    EXPECT_EQ(store.check({.deep = true}).hurt.size(), 1);
    EXPECT_ERROR(save(store, "mine", {}), IoError, "permissions");
  });
  EXPECT_EQ(files_in(folder_), before);
}

class Mounts : public FolderTest {
 protected:
  /// Runs `body` in a process that alone sees a file system of 4 MiB at `folder_`.
  void on_small_disk(const std::function<void()>& body, const char* options = "size=4m") const {
    constexpr int kRefused = 77;
    fs::create_directory(folder_);
    const int status = status_of(in_child([&] {
      if (unshare(CLONE_NEWNS) != 0 ||
          mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
          mount("tmpfs", folder_.c_str(), "tmpfs", 0, options) != 0) {
        _exit(kRefused);
      }
      body();
    }));
    if (WEXITSTATUS(status) == kRefused) GTEST_SKIP() << "this user may not mount a file system";
    EXPECT_EQ(status, 0);
  }
};

TEST_F(Mounts, AFullDiskRefusesSavesLosesNothingAndCanBeFreed) {
  on_small_disk([&] {
    const Store store(folder_);
    Model model;
    for (std::size_t size = 500'000, step = 0; size > 0; ++step) {
      const State state = {{"x", random_bytes(size, step)}};
      try {
        store.save_async(std::to_string(step), tensors_of(state)).get();
        model[std::to_string(step)] = state;
      } catch (const IoError& error) {
        EXPECT_THAT(error.what(), HasSubstr("free some space"));
        size /= 8;
      }
    }
    write_file(folder_ / "filler", Bytes(kMiB));
    ASSERT_EQ(fs::space(folder_).available, 0);
    EXPECT_EQ(load_all(store), model);
    EXPECT_TRUE(store.check({.deep = true}).ok);

    store.remove("0");
    model.erase("0");
    EXPECT_GE(store.gc().freed_bytes, 500'000);
    save(store, "more", model["more"] = {{"x", random_bytes(100'000, 99)}});
    EXPECT_EQ(load_all(store), model);
  });
}

TEST_F(Mounts, PruneAndGcFreeSpaceWhileAnotherJobTakesEveryBlockAndInode) {
  const auto body = [&] {
    const Store store(folder_ / "store", {.index_dir = root_ / "index"});
    Model model;
    for (int step = 0; step < 6; ++step) {
      model = {{"run/" + std::to_string(step),
                {{"x", random_bytes(step % 2 == 0 ? 1'500'000 : 5000, step)}}}};
      save(store, model.begin()->first, model.begin()->second);
    }
    int files = 0;
    bool is_filling = false;
    const auto fill = [&](std::string_view /*call*/) {
      if (std::exchange(is_filling, true)) return Disk::Fate{};
      std::ofstream filler(folder_ / "filler", std::ios::app);
      while (filler << std::string(4096, 'x') << std::flush) {
      }
      while (std::ofstream(folder_ / std::to_string(files))) ++files;
      is_filling = false;
      return Disk::Fate{};
    };
    std::optional<Disk> greedy;
    fs::create_directory(root_ / "nothing");
    greedy.emplace(root_ / "nothing", fill);
    fill("");
    EXPECT_THROW(save(store, "more", sample_state(1)), IoError);
    const std::uint64_t taken = fs::file_size(folder_ / "filler");
    store.prune("run/", {.keep_last = 1});
    EXPECT_GT(store.gc().freed_bytes, 3'000'000);
    fill("");
    EXPECT_EQ(load_all(store), model);
    // The watcher holds some of the files open, and with them their space.
    greedy.reset();
    fill("");
    EXPECT_GT(fs::file_size(folder_ / "filler"), taken + 2'500'000);
  };
  on_small_disk(body, "size=8m,nr_inodes=120");
}

TEST_F(Mounts, AReadOnlyDiskServesLoads) {
  on_small_disk([&] {
    const Model model = fill_with_history(Store(folder_));
    ASSERT_EQ(mount(nullptr, folder_.c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr), 0);
    const Store store(folder_);
    EXPECT_EQ(load_all(store), model);
    EXPECT_TRUE(store.check({.deep = true}).ok);
    EXPECT_ERROR(save(store, "more", {}), IoError, "Read-only");
  });
}

using Strangers = FolderTest;

TEST_F(Strangers, LinksInTheirStoresLeadNoWriteOutside) {
  const Model model = fill_with_history(Store(root_ / "outside"));
  const std::vector<fs::path> before = files_in(root_ / "outside");
  const Bytes index = read_file(root_ / "outside/index/data.mdb");
  for (const char* name : {"index", "log", "packs", "spare-log", "index/data.mdb", "index/seal"}) {
    SCOPED_TRACE(name);
    write_files(files_of(root_ / "outside"), folder_);
    fs::create_directory(folder_ / "index");
    fs::remove_all(folder_ / name);
    fs::create_symlink(root_ / "outside" / name, folder_ / name);
    const Store store(folder_);
    EXPECT_EQ(load_all(store), model);
    try {
      store.gc();
      save(store, "more", sample_state(1));
    } catch (const IoError& error) {
      EXPECT_THAT(error.what(), HasSubstr("is a link"));
    }
    EXPECT_EQ(files_in(root_ / "outside"), before);
    EXPECT_TRUE(read_file(root_ / "outside/index/data.mdb") == index);
  }
}

}  // namespace
}  // namespace tensorcas::test
