// These values are promises: a change that breaks one splits every existing store's deduplication.

#include "store/format/node_format.h"
#include "store/format/node_kinds.h"
#include "support/wire.h"
#include "tensorcas/hash.h"
#include "tests/cpp/support/b3sum.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

using Format = FolderTest;

TEST_F(Format, AddressesArePinned) {
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  const ConstBuffer buffer{values.data(), 24};
  EXPECT_EQ(hash_chunks({&buffer, 1}).at(0).hex(),
            "44679d56bd5012b3d48d81eb76197481b565a52834c14fe61841d13a01736e26");
  EXPECT_EQ(hash_storages({&buffer, 1}).at(0).hex(),
            "2f1cb8720397a89ed69af71dd7abd3ab3222deccf124d78628a976a2ee6deb3c");
  EXPECT_EQ(digest({Layout::contiguous({"float32", 4}, {2, 3}), buffer}).hex(),
            "727b0eba5281708c6db1653db2d30289b58c1072aa1e089bdd77d55cfaaffe9e");
  EXPECT_EQ(storage_node(0, {}).address().hex(),
            "448123fb8785e074aeef33f7e5137d9867525d0ff213d4ccf0af3e590e3dd245");

  const std::vector<Address> zeros(4097, blake3(Bytes(kChunkSize)));
  EXPECT_EQ(storage_node(zeros.size() * kChunkSize, zeros).address().hex(),
            "ddd6d17eb92d1a886e2a0588edc5a13ce7839bdba0117606c1ed1060fe245955");
}

TEST_F(Format, ANodesAddressIsTheDerivedKeyOfItsBytes) {
  Bytes stored;
  const Address address =
      fold({"kind", {Address{}}, Bytes(3)},
           [&](const Address& /*address*/, Bytes bytes) { stored = std::move(bytes); });
  EXPECT_EQ(stored.size(), 4 + 4 + 4 + 32 + 4 + 3);
  EXPECT_THAT(b3sum({stored}, root_, "tensorcas 2026-12-25 node"), ElementsAre(address));
}

TEST_F(Format, ClientNodesOfAnySizeComeBack) {
  const Store store(folder_);
  Transaction transaction = store.begin();
  const Address leaf = transaction.put_node({"leaf"});
  std::vector<Node> nodes;
  for (const std::size_t children : {0, 4096, 4097, 10'000}) {
    for (const std::size_t payload : {0, 65'536, 65'537, 300'000}) {
      nodes.push_back({"mine", std::vector(children, leaf), random_bytes(payload, payload)});
    }
  }
  const std::vector<Address> addresses = transaction.put_nodes(nodes);
  const Address root = transaction.put_node({"root", addresses});
  transaction.commit({.name = {"client", "name"}, .address = root});

  Reader reader = store.reader();
  EXPECT_TRUE(reader.nodes(reader.node(reader.resolve({"client", "name"}).address).children) ==
              nodes);
  EXPECT_EQ(addresses.back(), nodes.back().address());
  EXPECT_THAT(store.names(), IsEmpty());
}

TEST_F(Format, ANodeCanFoldTwice) {
  if (kSanitized) GTEST_SKIP() << "too slow under a sanitizer";
  const Node node{"huge", {}, random_bytes(4097 * std::size_t{65'536}, 1)};
  std::map<Address, Bytes> objects;
  const Address address =
      fold(node, [&](const Address& key, Bytes bytes) { objects[key] = std::move(bytes); });
  const Node top = parse_node(objects.at(address));
  EXPECT_EQ(text_of(top.payload), "folded");
  EXPECT_TRUE(node == unfold(top, [&](std::span<const Address> addresses) {
                std::vector<Node> parts;
                for (const Address& part : addresses) parts.push_back(parse_node(objects.at(part)));
                return parts;
              }));
}

TEST_F(Format, MalformedNodesAreRefused) {
  EXPECT_ERROR(Node{"folded"}.address(), InvalidArgumentError, "cannot be a node's kind");
  EXPECT_ERROR(parse_node(Bytes(3)), CorruptError, "ends early");
  EXPECT_ERROR(parse_storage(storage_node(1, {})), CorruptError, "do not match");
  EXPECT_ERROR(parse_tensor(storage_node(0, {})), CorruptError, "another kind");
  EXPECT_ERROR(parse_tensor(tensor_node({{{}, {-1}, {1}}})), CorruptError, "negative");

  const Node sound = snapshot_node({}, {{Entry{{"key", 1}, {}, 0, "cpu"}}});
  for (Node cut = sound; cut.payload.size() > 1;) {
    cut.payload.pop_back();
    EXPECT_THROW(parse_snapshot(cut), CorruptError);
  }
}

}  // namespace
}  // namespace tensorcas::test
