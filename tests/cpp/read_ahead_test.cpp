// What a load from a folder asks the disk for before it needs it.

#include "store/read/read_ahead.h"

#include <fstream>

#include "store/backend/forwarding_backend.h"
#include "support/posix.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

/// Has every file, and notes the hints about them.
class HintedBackend final : public ForwardingBackend {
 public:
  using Hint = std::tuple<std::string, std::uint64_t, std::uint64_t>;

  HintedBackend() : ForwardingBackend(nullptr) {}

  bool is_remote() const override { return false; }
  std::unique_ptr<FileReader> open_sized(const std::string& name, std::uint64_t /*size*/) override {
    if (fails) throw IoError(EIO, "the disk fails");
    return std::make_unique<File>(*this, name);
  }

  bool fails = false;
  std::vector<Hint> hints;

 private:
  class File final : public FileReader {
   public:
    File(HintedBackend& backend, std::string name) : backend_(backend), name_(std::move(name)) {}

    std::uint64_t size() const override { return 0; }
    std::size_t read(std::uint64_t /*offset*/, MutableByteSpan /*into*/) override { return 0; }
    void prefetch(std::uint64_t offset, std::uint64_t size) override {
      const std::lock_guard lock(backend_.mutex_);
      backend_.hints.emplace_back(name_, offset, size);
    }

   private:
    HintedBackend& backend_;
    std::string name_;
  };

  std::mutex mutex_;
};

class ReadingAhead : public FolderTest {
 protected:
  static constexpr std::size_t kChunksInAPage = kHugePageSize / kChunkSize;

  static Copy chunk_in(const PackId& pack, std::size_t number) {
    const auto offset = static_cast<std::uint32_t>(number * kChunkSize);
    return {pack, {.offset = offset, .stored_size = kChunkSize, .size = kChunkSize}};
  }

  /// Starts so many of the tasks, and then gives up.
  void run(const std::vector<ReadJob>& jobs, std::size_t tasks = SIZE_MAX) {
    const ReadPlan plan(jobs, 2, false);
    PackReader reader(backend_);
    ReadAhead ahead(backend_, plan);
    for (std::size_t task = 0; task < std::min(tasks, plan.task_count()); ++task)
      ahead.before_task(task, reader);
  }

  std::vector<ReadJob> every(std::size_t step, std::size_t pages) const {
    std::vector<ReadJob> jobs;
    for (std::size_t i = 0; i < pages * kChunksInAPage; i += step)
      jobs.push_back({i, {chunk_in(pack_, i)}});
    return jobs;
  }

  HintedBackend backend_;
  PackId pack_ = new_pack_id(1);
};

TEST_F(ReadingAhead, AsksOnceForEachPageOfTheChunksAndTheirBasesInAnyOrder) {
  constexpr std::size_t kPages = 40;
  const PackId older = new_pack_id(1);
  std::vector<ReadJob> jobs = every(1, kPages);
  for (auto& [index, location] : jobs) location.bases = {chunk_in(older, index * 7 % jobs.size())};
  run(jobs);
  std::vector<HintedBackend::Hint> expected;
  for (std::size_t page = 0; page < kPages; ++page) {
    for (const PackId& pack : {pack_, older})
      expected.emplace_back(pack_file(pack), page * kHugePageSize, kHugePageSize);
  }
  EXPECT_THAT(backend_.hints, testing::UnorderedElementsAreArray(expected));
}

TEST_F(ReadingAhead, LeavesOutPagesOfWhichLittleIsNeeded) {
  run(every(3, 40));
  EXPECT_THAT(backend_.hints, IsEmpty());
}

TEST_F(ReadingAhead, StaysNearALoadThatEndsEarly) {
  run(every(1, 500), 1);
  EXPECT_GE(backend_.hints.size(), 2);
  EXPECT_LE(backend_.hints.size(), 40);
}

TEST_F(ReadingAhead, LeavesFailuresToTheReads) {
  backend_.fails = true;
  EXPECT_NO_THROW(run(every(1, 40)));
}

TEST_F(ReadingAhead, AFileThatIsCutShortMeanwhileRaisesNoSignalAndIsNotLeftMapped) {
  fs::create_directory(folder_);
  const auto backend = local_backend(folder_);
  const Bytes bytes = random_bytes(3 * kHugePageSize, 1);
  backend->put("packs/a", bytes);
  auto file = backend->open("packs/a");
  file->prefetch(0, kHugePageSize);
  fs::resize_file(folder_ / "packs/a", kHugePageSize + 1);
  file->prefetch(1, 4 * kHugePageSize);
  Bytes found(bytes.size());
  found.resize(file->read(0, found));
  EXPECT_TRUE(found == copy_of(ByteSpan(bytes).first(kHugePageSize + 1)));

  const auto is_mapped = [&] {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.ends_with("packs/a")) return true;
    }
    return false;
  };
  EXPECT_EQ(status_of(in_child([&] { EXPECT_FALSE(is_mapped()); })), 0);
  file.reset();
  EXPECT_FALSE(is_mapped());
}

}  // namespace
}  // namespace tensorcas::test
