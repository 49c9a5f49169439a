// A few bytes from a stranger cannot ask for unbounded memory, and nothing saves that would not
// load.

#include <sys/resource.h>

#include "store/format/limits.h"
#include "store/format/node_format.h"
#include "store/format/node_kinds.h"
#include "store/log/log_files.h"
#include "store/write/object_encoder.h"
#include "store/write/pack_writer.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

class Limits : public FolderTest {
 protected:
  /// As it is stored, with none of a writer's checks.
  Address forge(const Node& node) {
    Bytes bytes =
        WireWriter().text(node.kind).array<Address>(node.children).sized(node.payload).take();
    const Address address = hash_node(bytes);
    objects_[address] = std::move(bytes);
    return address;
  }
  Address fold_of(const std::string& kind, const Address& part, std::size_t count) {
    return forge({"folded", std::vector(count, part), WireWriter().raw(bytes_of(kind)).take()});
  }

  /// Runs `body` with the name "bomb" set, and with little memory and processor time.
  void under_a_cap(const Address& root, const std::function<void()>& body) {
    const auto backend = local_backend(folder_);
    Marker marker(*backend, 0);
    PackWriter packs(*backend, marker, 0, false);
    for (const auto& [address, bytes] : objects_)
      packs.add(ObjectEncoder::raw(address, Form::kNode, bytes).entry, bytes);
    append_record(*backend, {AddPack{packs.finish().at(0)}, SetName{{{kSnapshots, "bomb"}, root}}});
    EXPECT_EQ(status_of(in_child([&] {
                const rlimit memory{256 * kMiB, 256 * kMiB};
                const rlimit seconds{10, 10};
                if (!kSanitized) setrlimit(RLIMIT_DATA, &memory);  // Sanitizers map terabytes.
                setrlimit(RLIMIT_CPU, &seconds);
                body();
              })),
              0);
  }

  Store store_{folder_, {.threads = 1}};
  std::map<Address, Bytes> objects_;
};

TEST_F(Limits, NodesThatUnfoldToGigabytesAreRefusedUnread) {
  const Address part = forge({"part", std::vector<Address>(4096), Bytes(65'536)});
  const Address root = fold_of("snapshot", part, 8000);
  under_a_cap(root, [&] { EXPECT_THROW(store_.load("bomb"), LimitError); });
}

TEST_F(Limits, SoAreManyEntriesForOneLargeTensorNode) {
  const Address tensor = forge({"tensor", {}, Bytes(250'000)});
  const Address root = forge(snapshot_node({}, std::vector<Entry>(5400, {{}, tensor, 0, ""})));
  under_a_cap(root, [&] { EXPECT_THROW(store_.info("bomb"), LimitError); });
}

TEST_F(Limits, AndAStructureOfGigabytes) {
  const std::uint64_t size = 2 * kMaxStructureBytes;
  const Address structure =
      fold(storage_node(size, std::vector<Address>(chunk_count(size))),
           [&](const Address& address, Bytes bytes) { objects_[address] = std::move(bytes); });
  under_a_cap(forge(snapshot_node(structure, {})), [&] {
    EXPECT_ERROR(store_.open("bomb").structure(), LimitError, "outside its tensors");
  });
}

TEST_F(Limits, DeepAndSharedNodesCostLinearTime) {
  Address root = forge({"leaf"});
  for (int depth = 0; depth < 50'000 / kSweepStep; ++depth) root = forge({"link", {root, root}});
  under_a_cap(root, [&] {
    EXPECT_TRUE(store_.check().ok);
    EXPECT_EQ(store_.gc().freed_bytes, 0);
  });
}

TEST_F(Limits, AWriterRefusesWhatAReaderWould) {
  const std::byte never_read{};
  EXPECT_ERROR(check_snapshot_size(kMaxTensors + 1, 0), LimitError, "several pieces");
  Transaction transaction = store_.begin();
  EXPECT_ERROR(put_snapshot(transaction, {&never_read, kMaxStructureBytes + 1}, {}, {}, {}),
               LimitError, "outside its tensors");
  EXPECT_ERROR(store_.save("a", {}, {.structure = {&never_read, kMaxStructureBytes + 1}}),
               LimitError, "outside its tensors");
}

}  // namespace
}  // namespace tensorcas::test
