// The formats against the project's own writers, so that the sanitizers see the parsers. Python's
// tests check them against the libraries that own them.
#include "tensorcas/files.h"

#include <cstring>
#include <random>

#include "tensorcas/diff.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

class Files : public FolderTest, public testing::WithParamInterface<const char*> {
 protected:
  Store store_{folder_};
  fs::path file_ = root_ / (std::string("model") + GetParam());
  fs::path copy_ = root_ / "copy";
};

TEST_P(Files, AConversionImportsAsTheSameTensors) {
  save(store_, "live", sample_state(1));
  export_path(store_, "live", file_);
  EXPECT_LT(import_path(store_, file_, "file").stored_bytes, 6000);
  EXPECT_EQ(load(store_, "file"), sample_state(1));

  save(store_, "later", drifted(sample_state(1), 1));
  const Diff changes = diff(store_, "file", "later");
  EXPECT_EQ(changes.unchanged, 2);
  EXPECT_NEAR(changes.changed.at(0).changed_elements, 100'000, 1000);
}

TEST_P(Files, ADamagedOneIsRefusedOrComesBack) {
  save(store_, "live", {{"weights", random_weights(5, 2, 1)}, {"x", random_bytes(3, 1)}});
  export_path(store_, "live", file_);
  Bytes sound = read_file(file_);
  // Without CRCs, the damage reaches the pickle.
  for (std::size_t i = 0; i + 20 < sound.size(); ++i) {
    if (std::memcmp(&sound[i], "PK\x01\x02", 4) == 0) std::memset(&sound[i + 16], 0, 4);
  }
  std::mt19937 generator(1);
  int refused = 0;
  for (int trial = 0; trial < 150; ++trial) {
    Bytes damaged = sound;
    damaged[generator() % damaged.size()] = static_cast<std::byte>(generator());
    write_file(file_, damaged);
    try {
      import_path(store_, file_, "file", {.overwrite = true});
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("cannot import"));
      ++refused;
      continue;
    }
    export_path(store_, "file", copy_, {.overwrite = true});
    EXPECT_EQ(read_file(copy_), damaged);
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(20), testing::Lt(150)));
}

TEST_P(Files, OneThatAppearsDuringAnImportIsNeverReplacedByTheExport) {
  const fs::path run = root_ / "run";
  const fs::path late = run / file_.filename();
  fs::create_directory(run);
  write_file(run / "notes", random_bytes(100, 1));
  const auto backend = std::make_shared<MemoryBackend>();
  const Store store(backend);
  backend->set_hook([&](const std::string& operation, const std::string& name) {
    if (operation == "touch" && name.starts_with("busy")) write_file(late, random_bytes(9, 2));
  });
  EXPECT_EQ(even_if_incomplete([&] { return import_path(store, run, "run"); }).failures.at(0).path,
            late);
  backend->set_hook({});
  EXPECT_ERROR(export_path(store, "run", run, {.overwrite = true}), NotFoundError,
               "was not replaced");
  EXPECT_TRUE(fs::exists(late));
}

TEST_P(Files, AnImportOrExportThatLeavesOneOutThrowsAfterDoingTheRest) {
  const fs::path run = root_ / "run";
  const fs::path empty = run / file_.filename();
  fs::create_directory(run);
  write_file(run / "notes", random_bytes(100, 1));
  write_file(empty, Bytes());
  try {
    import_path(store_, run, "run");
    ADD_FAILURE() << "the import did not throw";
  } catch (const IncompleteError<ImportResult>& error) {
    EXPECT_THAT(error.what(), HasSubstr("1 not imported"));
    EXPECT_EQ(error.result().failures.at(0).path, empty);
    EXPECT_EQ(error.result().names, std::vector<std::string>{"run"});
  }
  EXPECT_ERROR(export_path(store_, "run", copy_), IncompleteError<ExportResult>,
               "1 not in the store");
  EXPECT_EQ(read_file(copy_ / "notes"), random_bytes(100, 1));
}

INSTANTIATE_TEST_SUITE_P(Formats, Files, testing::Values(".pt", ".safetensors"));

}  // namespace
}  // namespace tensorcas::test
