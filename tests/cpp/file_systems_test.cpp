// File systems without hard links, where a record cannot be committed in the usual way.

#include "tests/cpp/support/disk.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

/// Has only the one exclusive operation: renaming, as on exFAT, or creation, as on most FUSE
/// mounts.
class NoHardLinks : public FolderTest, public testing::WithParamInterface<std::string> {
 protected:
  NoHardLinks() { fs::create_directory(folder_); }

  static Disk::Fate fate(std::string_view call) {
    if (call == "link") return {EPERM};
    if (call == "renameat2" && GetParam() == "creation") return {EINVAL};
    return {};
  }
};

TEST_P(NoHardLinks, WhatReturnedSurvivesAPowerCut) {
  Disk disk(folder_, fate);
  const Model model = fill_with_history(Store(folder_));
  EXPECT_GT(Store(folder_).gc().freed_bytes, 0);
  write_files(disk.after_power_cut(/*keeps_names=*/false), root_ / "after");
  EXPECT_EQ(load_all(Store(root_ / "after")), model);
}

TEST_P(NoHardLinks, TheFirstToCreateAFileKeepsIt) {
  const Disk disk(folder_, fate);
  const auto backend = local_backend(folder_);
  const Bytes first = random_bytes(100, 1);
  EXPECT_TRUE(backend->put_if_absent("log/x", first));
  EXPECT_FALSE(backend->put_if_absent("log/x", random_bytes(100, 2)));
  EXPECT_EQ(read_file(folder_ / "log/x"), first);
  EXPECT_THAT(files_in(folder_), ElementsAre(folder_ / "log/x"));
}

TEST_P(NoHardLinks, AFullDiskLeavesNoPartOfAFile) {
  const auto backend = local_backend(folder_);
  int failures = 0;
  for (bool is_done = false; !is_done;) {
    int writes = 0;
    const Disk disk(folder_, [&](std::string_view call) {
      if (call != "write") return fate(call);
      return Disk::Fate{writes++ == failures ? ENOSPC : 0, /*is_short=*/true};
    });
    try {
      is_done = backend->put_if_absent("log/x", random_bytes(4, 1));
      ASSERT_TRUE(is_done);
    } catch (const IoError&) {
      ASSERT_THAT(files_in(folder_), IsEmpty());
      ++failures;
    }
  }
  EXPECT_EQ(failures, GetParam() == "creation" ? 6 : 3);
}

INSTANTIATE_TEST_SUITE_P(With, NoHardLinks, testing::Values("renaming", "creation"));

}  // namespace
}  // namespace tensorcas::test
