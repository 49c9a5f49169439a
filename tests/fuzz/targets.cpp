#include "tests/fuzz/targets.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <random>

#include "clients/cache/item.h"
#include "clients/cache/redis_url.h"
#include "clients/cache/tier.h"
#include "clients/files/parsed_file.h"
#include "clients/pickle/dump.h"
#include "clients/pickle/reader.h"
#include "kernels/reference/codec.h"
#include "store/format/inline_pack.h"
#include "store/format/node_format.h"
#include "store/format/node_kinds.h"
#include "store/format/parity.h"
#include "store/log/log_files.h"
#include "store/log/pack_files.h"
#include "store/log/replayed_log.h"
#include "store/log/summary_files.h"
#include "store/maintenance/salvage.h"
#include "support/checksum.h"
#include "tensorcas/diff.h"
#include "tensorcas/diverge.h"
#include "tensorcas/files.h"
#include "tensorcas/minify.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::fuzz {
namespace {

namespace fs = std::filesystem;

void insist(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("it is not so that ") + promise);
}

template <class Attempt>
bool succeeds(const Attempt& attempt) {
  try {
    attempt();
    return true;
  } catch (const Error&) {
    return false;
  }
}

template <void (*Parse)(ByteSpan)>
bool accepts(ByteSpan input) {
  return succeeds([&] { Parse(input); });
}

/// The objects and the table of a pack. It adds the trailer, whose checksum no fuzzer could guess.
void pack(ByteSpan input) {
  WireReader in(input, "the input");
  const ByteSpan objects = in.sized();
  const ByteSpan table = in.rest();
  WireWriter file;
  file.raw(objects).raw(table).put(table.size()).put(checksum(table)).raw(bytes_of("tcaspack"));
  guess_rows(file.bytes());

  const PackId id{.home = PackId::kWithoutParity};
  test::MemoryBackend backend;
  backend.put(pack_file(id), file.bytes());
  static Decoder decoder;
  static const Bytes base(kChunkSize);
  for (const auto& [address, slot] : read_pack_table(backend, {id, file.bytes().size()})) {
    // A copy of its own, so that a sanitizer sees any read past its end.
    const ByteSpan stored = objects.subspan(slot.offset, slot.stored_size);
    const Bytes encoded(stored.begin(), stored.end());
    decoder.decode({slot.codec, encoded}, slot.size, ByteSpan(base).first(slot.size));
  }
}

/// An element width, then a chunk and its base, which go through the encoder and back.
void codec(ByteSpan input) {
  WireReader in(input, "the input");
  const auto choice = in.get<std::uint8_t>();
  const Elements elements{static_cast<std::uint8_t>(1 << choice % 4),
                          static_cast<Elements::Kind>(choice / 4 % 4)};
  const ByteSpan bytes = in.raw(std::min(kChunkSize, (input.size() - 1) / 2));
  const ByteSpan base = in.raw(bytes.size());
  static Encoder encoder;
  static Decoder decoder;
  const auto comes_back = [&](const Encoded& encoded) {
    ByteSpan decoded;
    return succeeds([&] { decoded = decoder.decode(encoded, bytes.size(), base); }) &&
           std::ranges::equal(decoded, bytes);
  };
  insist(comes_back(encoder.encode(bytes, elements)), "a chunk comes back");
  insist(comes_back(encoder.encode_delta(bytes, base, elements)), "a delta comes back");

  static Encoder open(Encoder::Codecs::kOpen);
  const auto agrees = [](const Encoded& ours, const std::optional<Bytes>& theirs) {
    return theirs ? std::ranges::equal(ours.bytes, *theirs) : ours.codec == Codec::kRaw;
  };
  insist(agrees(open.encode(bytes, elements),
                kernels::reference::encode_planes(bytes, elements.layout())),
         "planes are the reference's");
  insist(agrees(open.encode_delta(bytes, base, elements),
                kernels::reference::encode_changes(bytes, base, elements.layout())),
         "changes are the reference's");
}

/// A choice of planes or changes, a base, and the stored bytes of a chunk of that size.
void decoding(ByteSpan input) {
  WireReader in(input, "the input");
  const Codec codec = in.get<std::uint8_t>() % 2 == 0 ? Codec::kPlanes : Codec::kChanges;
  const Bytes base = copy_of(in.sized());
  in.expect(base.size() <= kChunkSize, "the base is too long");
  const Bytes stored = copy_of(in.rest());
  const auto expected = codec == Codec::kPlanes
                            ? kernels::reference::decode_planes(stored, base.size())
                            : kernels::reference::decode_changes(stored, base);
  static Decoder decoder;
  const auto decode = [&] { return copy_of(decoder.decode({codec, stored}, base.size(), base)); };
  const bool is_marked_open = is_open({codec, stored}, base.size());
  if (!expected) return void(decode());
  insist(is_marked_open &&
             succeeds([&] { insist(decode() == *expected, "it decodes as the reference does"); }),
         "what the reference accepts is open, and is accepted");
}

/// The changes of a record.
void log_record(ByteSpan input) {
  WireWriter file;
  file.raw(bytes_of("tcas.log")).put(std::uint64_t{1}).put(std::uint64_t{0}).raw(input);
  file.put(checksum(file.bytes()));
  const auto again = [](ByteSpan bytes) {
    return encode_record(1, 0, parse_record(bytes, 1).changes);
  };
  // An optional field that is 0 may be there, and a writer leaves it out.
  const Bytes encoded = again(file.bytes());
  insist(encoded.size() < file.bytes().size() || std::ranges::equal(encoded, file.bytes()),
         "a record has one shortest encoding");
  insist(succeeds([&] { insist(again(encoded) == encoded, "a record comes back"); }),
         "what was encoded can be read");
}

/// What lies between a summary's magic and its checksum. A replay then starts from it.
void summary(ByteSpan input) {
  WireWriter file;
  file.raw(bytes_of("tcas.sum")).raw(input);
  const Summary parsed = Summary::decode(file.put(checksum(file.bytes())).bytes());
  const Bytes encoded = parsed.encode();
  insist(Summary::decode(encoded).encode() == encoded, "a summary comes back");

  test::MemoryBackend backend;
  backend.put(summary_files(parsed.number).front(), file.bytes());
  backend.put(parsed.fences.back().file(), parsed.fences.back().id);
  ReplayedLog(backend, {.reads_tables = false}).make_summary().encode();
}

/// One section of a manifest.
void manifest(ByteSpan input) {
  const Bytes encoded = ManifestSection::decode(input).encode();
  insist(ManifestSection::decode(encoded).encode() == encoded, "a section comes back");
}

/// A byte that chooses parity or a twin, and then the body of a pack that holds record 2.
void inline_record(ByteSpan input) {
  WireReader in(input, "the input");
  const bool has_parity = in.get<std::uint8_t>() % 2 == 1;
  const ByteSpan end = in.rest();
  Bytes file = WireWriter().raw(end).put(checksum(end)).take();
  if (has_parity) {
    const std::size_t size = (kLargestTwinnedPack + end.size()) / kShardSize * kShardSize;
    const AlignedBuffer buffer(size);
    const MutableByteSpan body(buffer.data(), size);
    std::fill(body.begin(), std::ranges::copy_backward(end, body.end()).out, std::byte{0});
    ParityEncoder parity;
    parity.add(body);
    file = WireWriter().raw(body).raw(parity.finish()).take();
  }
  test::MemoryBackend backend;
  backend.put(log_file(2), file);
  const LogRecord record = read_record(backend, 2).value();
  for (const Change& change : record.changes) {
    if (const auto* add = std::get_if<AddPack>(&change))
      read_pack_table(backend, {add->pack.id, file.size()});
  }
}

/// The size of a pack in units of 72 bytes, and then holes: each an offset, and a length less 1.
void mending(ByteSpan input) {
  constexpr std::size_t kUnit = 72;
  static const Bytes noise = [] {
    std::vector<std::uint64_t> words(kUnit << 13);
    std::ranges::generate(words, std::mt19937_64(1));
    return copy_of(std::as_bytes(std::span(words)));
  }();
  WireReader in(input, "the input");
  const PackId id = PackId().in_record(2);
  const ByteSpan objects = ByteSpan(noise).first(in.get<std::uint16_t>() * kUnit);
  const Bytes table = encode_pack_table(id, {});
  const InlinePack pack{id, objects, table};
  std::optional<AlignedBuffer> memory;
  const Bytes written = copy_of(pack.encode({}, memory));
  const PackRef ref{id, written.size()};

  Bytes damaged = written;
  int holes = 0;
  for (; !in.at_end(); ++holes) {
    const MutableByteSpan rest =
        MutableByteSpan(damaged).subspan(in.get<std::uint32_t>() % damaged.size());
    std::ranges::fill(rest.first(std::min<std::size_t>(rest.size(), in.get<std::uint16_t>() + 1)),
                      std::byte{0});
  }
  test::MemoryBackend backend;
  backend.put(pack_file(id), damaged);
  if (has_twin(ref)) backend.put(twin_file(id), written);

  const auto mended = MendedPack::open(backend, id, ref.size);
  Bytes body(body_size(ref));
  insist(mended && mended->read(0, body) == body.size(), "a body has its size");
  insist(mended->has_met_damage() == (damaged != written), "damage is noticed");
  if (holes > 1) return;
  insist(std::memcmp(body.data(), written.data(), body.size()) == 0, "one hole is mended");
  mended->rewrite();
  insist(text_of(*backend.files().at(pack_file(id))) == text_of(written),
         "a mended pack is as it was written");
}

void node(ByteSpan input) {
  const Node parsed = parse_node(input);
  if (parsed.kind == "storage") return void(parse_storage(parsed));
  if (parsed.kind == "sharded") return void(parse_sharded(parsed));
  if (parsed.kind == "tensor") return void(parse_tensor(parsed).layout.is_dense());
  parse_snapshot(parsed);
}

void pickled(ByteSpan input) {
  const pickle::Document document = pickle::read(input);
  for (const int protocol : {2, 4}) {
    const Bytes dumped =
        pickle::dump(document.root, protocol, [](pickle::Ref each) { return each; });
    try {
      pickle::read(dumped);
    } catch (const CorruptError&) {
      insist(false, "what was dumped can be read");
    }
  }
}

/// A checkpoint file in any format.
void checkpoint(ByteSpan input) {
  static const int memory = memfd_create("fuzz", MFD_CLOEXEC);
  insist(ftruncate(memory, 0) == 0 &&
             pwrite(memory, input.data(), input.size(), 0) == std::ssize(input),
         "the input is written");
  const files::ParsedFile parsed =
      files::parse_file(files::File::open("/proc/self/fd/" + std::to_string(memory)));
  if (!parsed.structure.empty()) pickle::read(parsed.structure);
}

/// PyTorch's framing, with the CRC that no fuzzer could guess.
Bytes framed(ByteSpan input) {
  const std::uint32_t crc = crc32_z(0, reinterpret_cast<const Bytef*>(input.data()), input.size());
  return WireWriter().put(__builtin_bswap32(crc)).raw(input).take();
}

void bundle(ByteSpan input) {
  const auto parsed = cache::Bundle::parse(framed(input));
  const Bytes again = parsed.serialize();
  insist(std::ranges::is_permutation(cache::Bundle::parse(again).artifacts(), parsed.artifacts()),
         "a bundle comes back");
  for (const auto& [type, key, content] : parsed.artifacts()) {
    insist(type == "pgo" ||
               (fs::path("/cache") / key).lexically_normal().native().starts_with("/cache/"),
           "a key stays in its folder");
  }
}

void standalone(ByteSpan input) {
  const auto parsed = cache::Standalone::parse(framed(input));
  insist(cache::Standalone::parse(parsed.serialize()).payload == parsed.payload,
         "an artifact comes back");
}

void trace(ByteSpan input) {
  const auto parsed = capture::Trace::decode(input);
  insist(capture::Trace::decode(parsed.encode()).text() == parsed.text(), "a trace comes back");
  parsed.dot();
  capture::input_memories(parsed);
  std::vector<bool> kept;
  for (std::size_t i = 0; i < parsed.ops.size(); ++i) kept.push_back(i % 3 != 1);
  const capture::Trace part = capture::keep_ops(parsed, kept).trace;
  part.text();
  succeeds([&] { capture::find_diverging_op(parsed, part, {"whole", "part"}); });
}

/// What a cache's server is reached by or answers: an entry, a stock value, or its URL.
bool remote(ByteSpan input) {
  return succeeds([&] {
           cache::to_item({"", "", framed(input)});
         }) ||
         succeeds([&] { cache::parse_stock_value("fx-graph", input); }) ||
         succeeds([&] { cache::RedisAddress::parse(text_of(input)); });
}

/// A folder in memory, for indexes and exports.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern =
        fs::path(fs::exists("/dev/shm") ? "/dev/shm" : fs::temp_directory_path()) /
        "tensorcas-fuzz-XXXXXX";
    insist(mkdtemp(pattern.data()) != nullptr, "a temporary folder is made");
    folder = pattern;
    setenv("XDG_CACHE_HOME", (folder / "cache").c_str(), 1);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  fs::path folder;
};

/// Objects, each a kind ("" for a storage), the numbers of its children, and a payload. The last is
/// given a name.
void forge(const Store& store, ByteSpan input) {
  Transaction transaction = store.begin();
  std::vector<Address> put;
  for (WireReader in(input, "the input"); put.empty() || !in.at_end();) {
    Node forged{in.text()};
    for (const std::uint8_t child : in.array<std::uint8_t>()) {
      in.expect(child < put.size(), "a child is unknown");
      forged.children.push_back(put[child]);
    }
    forged.payload = in.array<std::byte>();
    const StorageSource storage{{forged.payload.data(), forged.payload.size()}};
    put.push_back(forged.kind.empty() ? transaction.put_storages({&storage, 1}).front()
                                      : transaction.put_node(forged));
  }
  transaction.commit({{kSnapshots, "a"}, put.back()});
}

/// A stranger's store, whose checksums are right and whose nodes may say anything.
void stranger(ByteSpan input) {
  const ScratchFolder scratch;
  const Store store(std::make_shared<test::MemoryBackend>(), {.threads = 1});
  forge(store, input);
  store.check({.deep = true});
  store.gc();

  bool is_large = false;
  for (const StoredTensor& tensor : store.info("a").tensors) {
    const Layout& layout = tensor.layout;
    is_large =
        is_large || std::max({layout.offset, layout.extent(),
                              Layout::contiguous(layout.dtype, layout.shape).extent()}) > 1 << 20;
  }
  if (is_large) return;  // That is slow, and no fault.
  succeeds([&] { store.load("a"); });
  succeeds([&] { diff(store, "a", "a"); });
  const fs::path target = scratch.folder / "1/2/3";
  for (const char* name : {"out", "out.pt", "out.safetensors"}) {
    succeeds([&] { export_path(store, "a", target / name); });
    fs::remove_all(target / name);
  }
  fs::remove_all(scratch.folder / "cache");
  for (const fs::path& left : fs::recursive_directory_iterator(scratch.folder)) {
    insist(target.native().starts_with(left.native()), "an export stays within its target");
  }
}

}  // namespace

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all = {
      {"bundle", accepts<bundle>},
      {"codec", accepts<codec>},
      {"decoding", accepts<decoding>},
      {"remote", remote},
      {"standalone", accepts<standalone>},
      {"legacy_torch", accepts<checkpoint>},
      {"inline_record", accepts<inline_record>},
      {"log", accepts<log_record>},
      {"manifest", accepts<manifest>},
      {"mending", accepts<mending>},
      {"node", accepts<node>},
      {"npy", accepts<checkpoint>},
      {"pack", accepts<pack>},
      {"pickle", accepts<pickled>},
      {"safetensors", accepts<checkpoint>},
      {"store", accepts<stranger>},
      {"tar", accepts<checkpoint>},
      {"summary", accepts<summary>},
      {"trace", accepts<trace>},
      {"zip", accepts<checkpoint>},
  };
  return all;
}

}  // namespace tensorcas::fuzz
