#include <cstring>

#include "store/device/copy_path.h"
#include "store/write/alias_groups.h"
#include "tensorcas/hash.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

const DType kInt32{"int32", 4};

TEST(Layouts, KnowTheirExtentAndDensity) {
  EXPECT_EQ(Layout::contiguous(kInt32, {}).extent(), 4);
  EXPECT_EQ(Layout::contiguous(kInt32, {3, 0, 2}).extent(), 0);
  EXPECT_THAT(Layout::contiguous(kInt32, {2, 3, 4}).strides, ElementsAre(12, 4, 1));
  EXPECT_TRUE((Layout{kInt32, {3, 2}, {1, 3}}.is_dense()));
  EXPECT_FALSE((Layout{kInt32, {3, 2}, {4, 1}}.is_dense()));
  EXPECT_FALSE((Layout{kInt32, {3, 2}, {0, 1}}.is_dense()));
  EXPECT_TRUE((Layout{kInt32, {1, 2}, {9, 1}}.has_same_bytes_as({kInt32, {1, 2}, {2, 1}, 8})));
  EXPECT_FALSE((Layout{kInt32, {2, 2}, {1, 2}}.has_same_bytes_as({kInt32, {2, 2}, {2, 1}})));
}

TEST(Layouts, MalformedOnesAreRefused) {
  EXPECT_ERROR((Layout{kInt32, {2}, {}}.extent()), InvalidArgumentError, "one stride");
  EXPECT_ERROR((Layout{kInt32, {2}, {-1}}.extent()), InvalidArgumentError, "negative");
  EXPECT_ERROR((Layout{{"x", 0}, {}, {}}.extent()), InvalidArgumentError, "needs a size");
  EXPECT_ERROR((Layout{kInt32, {INT64_MAX}, {1}}.extent()), InvalidArgumentError, "overflows");
  EXPECT_ERROR((Layout{kInt32, {1}, {1}, UINT64_MAX}.extent()), InvalidArgumentError, "overflows");
  EXPECT_ERROR(Layout::contiguous(kInt32, {2, INT64_MAX, 2}), InvalidArgumentError, "overflows");
}

TEST(AliasGroups, FollowStoragesAndOverlapsButNotEquality) {
  const Bytes memory(1000);
  const auto view = [&](std::size_t base, std::uint64_t offset, std::int64_t count) {
    return TensorToSave{{}, {{{}, {count}, {1}, offset}, {&memory[base], 1000 - base}}};
  };
  const AliasGroups groups =
      find_alias_groups({{view(0, 10, 5), view(0, 100, 5), view(102, 0, 50), view(152, 0, 8),
                          view(0, 20, 0), view(500, 0, 8)}});
  EXPECT_THAT(groups.group_of, ElementsAre(0, 0, 0, 1, 2, 3));
  EXPECT_EQ(groups.storages[0].buffer.data, &memory[10]);
  EXPECT_EQ(groups.storages[0].buffer.size, 142);
  EXPECT_EQ(groups.layouts[2].offset, 92);
  EXPECT_EQ(groups.storages[2].buffer.size, 0);
}

TEST(AliasGroups, HaveZerosWhereNoTensorHasAnElement) {
  const std::vector<std::int32_t> matrix = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  for (const Device device : {Device::cpu(), Device::foreign(0)}) {
    const Hooks hooks{.copy = [](const DeviceCopy& c) { std::memcpy(c.to, c.from, c.size); }};
    const ConstBuffer buffer{matrix.data(), 36, device};
    const AliasGroups groups = find_alias_groups(
        {{{{}, {{kInt32, {3}, {3}, 4}, buffer}}, {{}, {{kInt32, {2}, {1}, 12}, buffer}}}}, hooks);
    const ChunkMap map(groups.storages, &groups.masks);
    std::vector<std::int32_t> stored(7, -1);
    StagedChunk staged;
    copy_chunks(map.groups().at(0), map.groups().at(0).chunks,
                reinterpret_cast<std::byte*>(stored.data()), &staged, hooks);
    EXPECT_THAT(stored, ElementsAre(2, 0, 4, 5, 0, 0, 8));
  }
}

TEST(AliasGroups, NeedNoMaskIfTheirGapsAreFilledOrZero) {
  const std::vector<std::int32_t> memory = {1, 2, 0, 3, 4, 0};
  const auto column = [&](std::uint64_t index) {
    return TensorToSave{{}, {{kInt32, {2}, {3}, 4 * index}, {memory.data(), 24}}};
  };
  EXPECT_THAT(find_alias_groups({{column(0), column(1), column(2)}}).masks, IsEmpty());
  EXPECT_THAT(find_alias_groups({{column(0), column(1)}}).masks, IsEmpty());
  EXPECT_EQ(find_alias_groups({{column(0), column(2)}}).masks.size(), 1);
}

TEST(AliasGroups, TrimmingKeepsWideElementsAligned) {
  Layout bytes{{}, {3}, {1}, 9};
  Layout words{kInt32, {2}, {1}, 12};
  const ByteRange range = trim({{&bytes, &words}});
  EXPECT_EQ(range.offset, 8);
  EXPECT_EQ(range.size, 12);
  EXPECT_EQ(bytes.offset, 1);
  EXPECT_EQ(words.offset, 4);
}

TEST(Digest, CoversDtypeShapeAndValuesButNotStrides) {
  const std::vector<std::int32_t> rows = {1, 2, 3, 4, 5, 6};
  const std::vector<std::int32_t> columns = {0, 1, 4, 2, 5, 3, 6};
  const ConstBuffer buffer{rows.data(), 24};
  const Address expected = digest({Layout::contiguous(kInt32, {2, 3}), buffer});
  EXPECT_EQ(digest({{kInt32, {2, 3}, {1, 2}, 4}, {columns.data(), 28}}), expected);
  EXPECT_NE(digest({{kInt32, {2, 3}, {1, 2}}, buffer}), expected);
  EXPECT_NE(digest({Layout::contiguous(kInt32, {3, 2}), buffer}), expected);
  EXPECT_NE(digest({Layout::contiguous({"float32", 4}, {2, 3}), buffer}), expected);
  EXPECT_ERROR(digest({Layout::contiguous(kInt32, {7}), buffer}), InvalidArgumentError, "needs 28");
}

}  // namespace
}  // namespace tensorcas::test
