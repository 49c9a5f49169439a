#include <random>

#include "store/format/node_kinds.h"
#include "store/log/log_files.h"
#include "store/log/marker.h"
#include "support/boxes.h"
#include "tests/cpp/support/memory_backend.h"
#include "tests/cpp/support/shards.h"

namespace tensorcas::test {
namespace {

using Shape = std::vector<std::int64_t>;

/// Cuts a box in two, at random, so many times.
std::vector<Box> random_tiling(const Shape& shape, int cuts, std::mt19937& random) {
  std::vector<Box> boxes = {Box::whole(shape)};
  for (; cuts > 0; --cuts) {
    Box& box = boxes[random() % boxes.size()];
    const std::size_t axis = random() % shape.size();
    if (box.sizes[axis] < 2) continue;
    Box rest = box;
    box.sizes[axis] = 1 + static_cast<std::int64_t>(random() % (box.sizes[axis] - 1));
    rest.offsets[axis] += box.sizes[axis];
    rest.sizes[axis] -= box.sizes[axis];
    boxes.push_back(rest);
  }
  return boxes;
}

/// The plain reference for what the store does in runs.
Bytes values_in(const Box& box, const Layout& whole, const Bytes& bytes) {
  Layout view = whole;
  view.shape = box.sizes;
  for (std::size_t i = 0; i < box.sizes.size(); ++i)
    view.offset += box.offsets[i] * whole.strides[i] * whole.dtype.size;
  const Layout packed = Layout::contiguous(whole.dtype, box.sizes);
  Bytes values(packed.extent());
  copy_values(view, bytes.data(), packed, values.data());
  return values;
}

class Sharded : public FolderTest {
 protected:
  SaveResult save_tiled(const Layout& layout, const Bytes& bytes, const std::vector<Box>& boxes) {
    std::vector<Part> parts;
    std::vector<Bytes> receipts;
    for (const Box& box : boxes) {
      const Bytes values = values_in(box, layout, bytes);
      const ShardToSave shard{
          {"x"}, layout.dtype, layout.shape, box, {values.data(), values.size()}};
      receipts.push_back(parts.emplace_back(store_.save_part("a", {&shard, 1})).receipt());
    }
    return store_.join("a", receipts);
  }

  Bytes read_box(const Box& box) {
    Snapshot snapshot = store_.open("a");
    const auto [layout, storage] = snapshot.tensors(snapshot.all_entries()).front();
    Bytes bytes(volume_of(box) * layout.dtype.size);
    snapshot.reader().read_boxes({{{storage, layout, box, {bytes.data(), bytes.size()}}}});
    return bytes;
  }

  const std::shared_ptr<MemoryBackend> files_ = std::make_shared<MemoryBackend>();
  const Store store_{files_};
  const std::vector<Store> ranks_{3, store_};
  const State state_ = sample_state(1);
};

TEST_F(Sharded, AnyTilingReadsLikeThePlainTensor) {
  for (unsigned seed = 0; seed < 40; seed += kSweepStep) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Shape shape(1 + seed % 4);
    for (std::int64_t& size : shape) size = 1 + static_cast<std::int64_t>(random() % 7);
    if (seed % 8 == 1) shape = {301, 517};  // Runs that cross chunks.
    const Layout layout = Layout::contiguous({"any", 1 + seed % 5}, shape);
    const Bytes bytes = random_bytes(layout.extent(), seed);
    EXPECT_EQ(save_tiled(layout, bytes, random_tiling(shape, static_cast<int>(seed % 6), random))
                  .logical_bytes,
              bytes.size());
    ASSERT_EQ(load(store_, "a").at("x"), bytes);
    for (const Box& box : random_tiling(shape, 4, random))
      ASSERT_EQ(read_box(box), values_in(box, layout, bytes));

    const std::size_t offset = random() % bytes.size();
    Bytes range(random() % (bytes.size() - offset + 1));
    store_.reader().read(
        {{{store_.info("a").tensors[0].storage, offset, {range.data(), range.size()}}}});
    ASSERT_TRUE(std::ranges::equal(range, ByteSpan(bytes).subspan(offset, range.size())));
  }
}

TEST_F(Sharded, ABoxReadsOnlyItsChunks) {
  const Layout layout = Layout::contiguous({}, {2048, 2048});
  const Bytes bytes = random_bytes(layout.extent(), 1);
  save_tiled(layout, bytes, {{{0, 0}, {2048, 1024}}, {{0, 1024}, {2048, 1024}}});
  const Box corner{{1024, 1100}, {512, 900}};
  files_->take_bytes_read();
  EXPECT_EQ(read_box(corner), values_in(corner, layout, bytes));
  EXPECT_LT(files_->take_bytes_read(), 2 * kChunkSize + 8192);
}

TEST_F(Sharded, GapsAndOverlapsAreRefusedEvenIfTheVolumesAddUp) {
  const Layout layout = Layout::contiguous({}, {4, 4});
  const Bytes bytes(16);
  const Box top{{0, 0}, {2, 4}};
  EXPECT_ERROR(save_tiled(layout, bytes, {top}), InvalidArgumentError, "leave gaps");
  EXPECT_ERROR(save_tiled(layout, bytes, {top, {{0, 0}, {4, 2}}}), InvalidArgumentError, "overlap");
  EXPECT_THAT(store_.names(), IsEmpty());
  save_tiled(layout, bytes, {top, top, {{2, 0}, {2, 4}}, {{4, 0}, {0, 4}}});

  EXPECT_ERROR(parse_sharded(sharded_node({1, {4, 4}, {{top}, {top}}})), CorruptError, "make up");
  EXPECT_ERROR(store_.join("b", {{Bytes(99)}}), InvalidArgumentError, "receipt");
  EXPECT_ERROR(store_.join("b", {}, {.order = {{"x"}}}), InvalidArgumentError, "in no part");
  const ShardToSave outside{{"x"}, {}, {4}, {{2}, {3}}, {bytes.data(), 3}};
  EXPECT_ERROR(store_.save_part("b", {&outside, 1}), InvalidArgumentError, "lie within");
}

TEST_F(Sharded, OneRecordCommitsAllPartsAndLeavesNoMarker) {
  {
    const Parts parts(ranks_, "a", state_);
    EXPECT_EQ(last_listed_record(*files_), 0);
    EXPECT_EQ(store_.gc().freed_bytes, 0);
    const SaveResult result = store_.join("a", parts.receipts);
    EXPECT_EQ(result.stored_bytes, files_->used_bytes("packs/"));
    EXPECT_THAT(list_markers(*files_), IsEmpty());
  }
  EXPECT_EQ(last_listed_record(*files_), 1);
  EXPECT_THAT(list_markers(*files_), IsEmpty());
  EXPECT_EQ(load(store_, "a"), state_);
  EXPECT_TRUE(store_.check({.deep = true}).ok);
}

TEST_F(Sharded, ShardsAreDeduplicatedAndTakeDeltas) {
  const SaveResult first = save_in_parts(ranks_, "run/1", state_);
  EXPECT_EQ(save_in_parts(ranks_, "run/2", state_).stored_bytes, 0);
  const State next = drifted(state_, 2);
  const SaveResult third = save_in_parts(ranks_, "run/3", next);
  const std::vector<Store> elsewhere(3, Store(std::make_shared<MemoryBackend>()));
  EXPECT_EQ(first.new_bytes, save_in_parts(elsewhere, "x/1", state_).new_bytes);
  const Parts whole(elsewhere, "y/1", next);
  EXPECT_LT(third.stored_bytes, elsewhere[0].join("y/1", whole.receipts).stored_bytes * 3 / 4);
  save(store_, "run/4", drifted(next, 3));  // Its parent's storages have no chunks of their own.
  EXPECT_EQ(load(store_, "run/3"), next);
}

TEST_F(Sharded, PartsThatNobodyJoinsAreGarbage) {
  save(store_, "a", sample_state(2));
  const std::uint64_t before = files_->used_bytes("packs/");
  Parts(ranks_, "a", state_).parts.clear();
  EXPECT_TRUE(store_.check().ok);
  store_.gc();
  EXPECT_EQ(files_->used_bytes("packs/"), before);
  EXPECT_THAT(list_markers(*files_), IsEmpty());
  EXPECT_EQ(load(store_, "a"), sample_state(2));
}

TEST_F(Sharded, AJoinRevivesWhatGcRetiredAndFailsOnWhatItDropped) {
  save_in_parts(ranks_, "old", state_);
  store_.remove("old");
  const Parts waiting(ranks_, "a", state_);
  EXPECT_GT(store_.gc().deferred_bytes, 0);
  store_.join("a", waiting.receipts);
  store_.gc();
  EXPECT_EQ(load(store_, "a"), state_);

  store_.remove("a");
  for (const State& state : {state_, sample_state(2)}) {  // Counted on, and newly written.
    const Parts paused(ranks_, "b", state);
    store_.gc({.grace = std::chrono::seconds(0)});
    EXPECT_THROW(store_.join("b", paused.receipts), ConflictError);
  }
  EXPECT_THAT(store_.names(), IsEmpty());
}

TEST_F(Sharded, APartInAnotherStoreIsRefused) {
  const std::vector<Store> ranks = {store_, Store(std::make_shared<MemoryBackend>())};
  EXPECT_ERROR(save_in_parts(ranks, "a", state_), ConflictError, "the same store");
  // Also if it had nothing to write there.
  save_in_parts(std::vector(2, ranks[1]), "a", state_);
  EXPECT_THROW(save_in_parts(ranks, "a", state_), ConflictError);
  EXPECT_THAT(store_.names(), IsEmpty());
}

TEST_F(Sharded, AStagedPartWritesOnlyWhatItKeeps) {
  State state = {{"a", random_bytes(kMiB, 1)}, {"b", random_bytes(kMiB, 2)}};
  const State expected = {{"b", state["b"]}};
  Part part = store_.stage_part("a", shards_of(state, 0, 1));
  std::ranges::fill(state["b"], std::byte{0});
  store_.wait();
  EXPECT_EQ(files_->used_bytes("packs/"), 0);
  part.keep_only({{1}});
  EXPECT_ERROR(part.keep_only({{0}}), InvalidArgumentError, "no shard 0");
  EXPECT_EQ(store_.join("a", {{part.receipt()}}).new_bytes, kMiB);
  EXPECT_EQ(load(store_, "a"), expected);
}

TEST_F(Sharded, StagedPartsGiveUpTheirBudgetToWhoeverWaits) {
  const Store store(files_, {.host_budget = 16 * kMiB});
  const State small = {{"x", random_bytes(11 * kMiB, 1)}};
  const State large = {{"x", random_bytes(20 * kMiB, 2)}, {"y", random_bytes(99, 3)}};
  Part first = store.stage_part("a", shards_of(small, 0, 1));
  Part second = store.stage_part("b", shards_of(large, 0, 1));
  second.keep_only({{0}});
  store.join("b", {{second.receipt()}});
  store.join("a", {{first.receipt()}});
  EXPECT_EQ(load_all(store), (Model{{"a", small}, {"b", {{"x", large.at("x")}}}}));
}

TEST_F(Sharded, AStagedPartsFailureGoesToItsOwnerAlone) {
  Part part = store_.stage_part("a", shards_of(state_, 0, 1));
  files_->set_capacity(1000);
  EXPECT_THROW(part.receipt(), IoError);
  EXPECT_THROW(part.receipt(), IoError);
  EXPECT_NO_THROW(store_.wait());
}

}  // namespace
}  // namespace tensorcas::test
