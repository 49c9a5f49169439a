#include "support/wire.h"
#include "tensorcas/hash.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

using Stores = FolderTest;

TEST_F(Stores, RoundTripEveryBoundaryLengthWithAnyOptions) {
  State state;
  for (const std::size_t length : boundary_lengths()) {
    state["bytes-" + std::to_string(length)] = random_bytes(length, length);
  }
  state["weights"] = random_weights(1'000'001, 2, 1);
  int count = 0;
  for (const StoreOptions& options :
       {StoreOptions{}, StoreOptions{.compression = Compression::kNone, .threads = 1},
        StoreOptions{.threads = 5, .host_budget = 1}}) {
    const fs::path folder = root_ / std::to_string(++count);
    const SaveResult result = save(Store(folder, options), "a", state);
    EXPECT_EQ(load(Store(folder, options), "a"), state);
    EXPECT_EQ(result.stored_bytes < result.new_bytes, options.compression == Compression::kAuto);
  }
}

TEST_F(Stores, LargeSavesSpanSeveralPacks) {
  const Store store(folder_, {.host_budget = 16 * kMiB});
  const State state = {{"noise", random_bytes(140 * kMiB, 1)}};
  const SaveResult result = save(store, "a", state);
  EXPECT_EQ(store.stats().packs, 3);
  std::uint64_t on_disk = 0;
  for (const fs::path& pack : files_in(folder_ / "packs")) on_disk += fs::file_size(pack);
  EXPECT_EQ(result.stored_bytes, on_disk);
  EXPECT_EQ(load(store, "a"), state);
}

TEST_F(Stores, WriteOnlyChunksThatAreNew) {
  const Store store(folder_);
  State state = {{"a", random_bytes(10 * kChunkSize, 1)},
                 {"twin", random_bytes(10 * kChunkSize, 1)}};
  const SaveResult first = save(store, "1", state);
  EXPECT_EQ(first.logical_bytes, 20 * kChunkSize);
  EXPECT_EQ(first.new_bytes, 10 * kChunkSize);

  const SaveResult again = save(store, "2", state);
  EXPECT_EQ(again.address, first.address);
  EXPECT_EQ(again.stored_bytes, 0);

  state["a"][7 * kChunkSize] ^= std::byte{1};
  EXPECT_EQ(save(store, "3", state).new_bytes, kChunkSize);
  EXPECT_EQ(load(store, "3"), state);

  const StoreStats stats = store.stats();
  EXPECT_EQ(stats.snapshots, 3);
  EXPECT_EQ(stats.logical_bytes, 60 * kChunkSize);
  EXPECT_EQ(stats.unique_bytes, 11 * kChunkSize);
  EXPECT_EQ(stats.chunks, 11);
}

TEST_F(Stores, AStoredTensorHasItsDigestAsAddress) {
  const State state = sample_state(1);
  const Store store(folder_);
  save(store, "a", state, {.meta = R"({"loss":1})", .structure = bytes_of("around")});
  const SnapshotInfo info = store.info("a");
  ASSERT_EQ(info.entries.size(), state.size());
  for (std::size_t i = 0; i < state.size(); ++i) {
    EXPECT_EQ(info.entries[i].tensor, digest(tensors_of(state)[i].tensor));
  }
  EXPECT_EQ(info.record.meta, R"({"loss":1})");
  EXPECT_EQ(text_of(store.open("a").structure()), "around");
}

TEST_F(Stores, KeepNamesInTheOrderOfSaving) {
  const Store store(folder_);
  EXPECT_EQ(store.latest(), std::nullopt);
  for (const char* name : {"run/9", "run/10", "../other", "run/9"}) save(store, name, {});
  EXPECT_THAT(store.names(), ElementsAre("run/10", "../other", "run/9"));
  EXPECT_EQ(store.latest("run/"), "run/9");
  store.remove("run/9");
  EXPECT_EQ(store.latest("run/"), "run/10");
  EXPECT_FALSE(store.contains("run/9"));
  EXPECT_ERROR(store.remove("run/9"), NotFoundError, "did you mean 'run/10'?");
  EXPECT_FALSE(fs::exists(root_ / "other"));
}

TEST_F(Stores, RefuseBadArgumentsBeforeWriting) {
  const Store store(folder_);
  const State state = sample_state(1);
  for (const std::string& name :
       {std::string(), std::string(4097, 'x'), std::string("a\0b", 3), std::string("\xC0\x80")}) {
    EXPECT_ERROR(save(store, name, state), InvalidArgumentError, "cannot be a name");
  }
  EXPECT_ERROR(save(store, "a", state, {.meta = "[1]"}), InvalidArgumentError, "JSON object");
  EXPECT_ERROR(save(store, "a", state, {.meta = std::string(70'000, ' ')}), LimitError, "limit");
  EXPECT_ERROR(store.save("a", {{flat_tensor("x", {nullptr, 8})}}), InvalidArgumentError, "null");
  EXPECT_ERROR(save(store, "a", {{"\xFF", {}}}), InvalidArgumentError, "not UTF-8");
  EXPECT_THAT(files_in(folder_ / "packs"), IsEmpty());

  save(store, std::string(4096, 'x'), state,
       {.meta = R"({"a":")" + std::string(65'528, 'x') + "\"}"});
  EXPECT_EQ(store.list().at(0).meta.size(), 65'536);
}

TEST_F(Stores, LoadReadsOnlyTheKeysAskedForEvenWithinOneStorage) {
  const auto backend = std::make_shared<MemoryBackend>();
  const Store store(backend);
  const Bytes flat = random_bytes(16 * kChunkSize, 1);
  const ConstBuffer storage{flat.data(), flat.size()};
  store.save("a", {{{{"all"}, {{{}, {16 * kChunkSize}, {1}}, storage}},
                    {{"parts", 0}, {{{}, {10}, {1}, 9 * kChunkSize + 3}, storage}}}});
  backend->take_bytes_read();

  const auto loaded = store.load("a", {.keys = {{"parts"}}});
  ASSERT_EQ(loaded.size(), 1);
  EXPECT_EQ(loaded[0].tensor.storage.size, 10);
  EXPECT_EQ(std::memcmp(loaded[0].tensor.storage.data, &flat[9 * kChunkSize + 3], 10), 0);
  EXPECT_LT(backend->take_bytes_read(), kChunkSize + 4096);

  const auto both = store.load("a");
  EXPECT_EQ(both.at(0).memory, both.at(1).memory);
  EXPECT_EQ(store.load("a", {.keys = {{"parts", 0}, {"parts"}, {"parts"}}}).size(), 1);
  EXPECT_EQ(store.load("a", {.keys = {KeyPath()}}).size(), 2);
  EXPECT_ERROR(store.load("a", {.keys = {{"parts"}, {"parts", 1}}}), NotFoundError,
               "has no tensor");
  EXPECT_ERROR(store.load("a", {.keys = {{"al"}}}), NotFoundError, "did you mean 'all'");
}

TEST_F(Stores, LoadIntoChecksEverythingFirstAndFollowsStrides) {
  const Store store(folder_);
  const std::vector<std::int32_t> saved = {1, 2, 3, 4, 5, 6};
  const Layout rows = Layout::contiguous({"int32", 4}, {2, 3});
  store.save("a", {{{{"x"}, {rows, {saved.data(), 24}}}}});

  std::vector<std::int32_t> target(7);
  const MutableBuffer buffer{target.data(), 28};
  const TensorToFill fitting{{"x"}, {rows, buffer}};
  EXPECT_ERROR(store.load_into("a", {{fitting, {{"y"}, {rows, buffer}}}}), NotFoundError, "'y'");
  EXPECT_ERROR(store.load_into("a", {{fitting, {{"x"}, {Layout::contiguous({}, {6}), buffer}}}}),
               InvalidArgumentError, "it is uint8[6], and the saved one is int32[2, 3]");
  EXPECT_THAT(target, testing::Each(0));

  store.load_into("a", {{{{"x"}, {{rows.dtype, {2, 3}, {1, 2}, 4}, buffer}}}});
  EXPECT_THAT(target, ElementsAre(0, 1, 4, 2, 5, 3, 6));
  store.load_into("a", {{fitting}});
  EXPECT_THAT(target, ElementsAre(1, 2, 3, 4, 5, 6, 6));
}

TEST_F(Stores, RefuseOtherFoldersUntouched) {
  const auto refused = [&](const char* file, std::string_view content, const char* message) {
    fs::remove_all(folder_);
    fs::create_directory(folder_);
    write_file(folder_ / file, bytes_of(content));
    EXPECT_ERROR(Store{folder_}, FormatError, message);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
    EXPECT_EQ(text_of(read_file(folder_ / file)), content);
  };
  refused("model.pt", "data", "holds 'model.pt'");
  refused("config", "[core]", "not a tensorcas store");
  refused("config", R"({"format":"tensorcas","version":3})", "upgrade tensorcas");
  refused("config", R"({"format":"tensorcas","version":1,"hash":"blake3"})", "chunk_size");
  EXPECT_ERROR(Store{folder_ / "config"}, FormatError, "is a file");
  EXPECT_ERROR(Store{"s3://bucket/x"}, InvalidArgumentError, "URL");
  EXPECT_ERROR(Store(root_ / "absent", {.create = false}), NotFoundError, "no store");
  EXPECT_FALSE(fs::exists(root_ / "absent"));
}

TEST_F(Stores, ReadOnlyWritesNothingIntoTheFolder) {
  save(Store(folder_), "a", sample_state(1));
  fs::remove_all(folder_ / "index");
  const auto before = files_in(folder_);
  const Store store(folder_, {.readonly = true});
  EXPECT_EQ(load(store, "a"), sample_state(1));
  EXPECT_ERROR(save(store, "b", {}), InvalidArgumentError, "read-only");
  EXPECT_ERROR(store.remove("a"), InvalidArgumentError, "read-only");
  EXPECT_EQ(files_in(folder_), before);
}

TEST_F(Stores, ATransactionRefusesHolesAndEndsAtItsFirstFailure) {
  const Store store(folder_);
  Transaction transaction = store.begin();
  EXPECT_ERROR(transaction.put_node({"x", {Address{}}}), InvalidArgumentError, "put it first");
  EXPECT_ERROR(transaction.put_node({"x"}), InvalidArgumentError, "begin a new one");
  EXPECT_ERROR(store.begin().commit({.name = {"s", "n"}}), InvalidArgumentError, "put it first");
}

}  // namespace
}  // namespace tensorcas::test
