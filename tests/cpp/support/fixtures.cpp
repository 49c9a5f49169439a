#include "tests/cpp/support/fixtures.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <random>

#include "store/format/parity.h"
#include "store/log/log_files.h"
#include "store/log/replayed_log.h"
#include "tensorcas/hash.h"

namespace tensorcas::test {

Bytes random_bytes(std::size_t size, std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; i += 8) {
    const std::uint64_t word = generator();
    std::memcpy(&bytes[i], &word, std::min<std::size_t>(8, size - i));
  }
  return bytes;
}

Bytes random_weights(std::size_t count, std::size_t width, std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::normal_distribution<double> normal(0, 0.02);
  Bytes bytes(count * width);
  for (std::size_t i = 0; i < count; ++i) {
    const double wide = normal(generator);
    const auto narrow = static_cast<float>(wide);
    const auto* value = width == 8 ? reinterpret_cast<const char*>(&wide)
                                   : reinterpret_cast<const char*>(&narrow) + 4 - width;
    std::memcpy(&bytes[i * width], value, width);
  }
  return bytes;
}

std::vector<std::size_t> boundary_lengths() {
  std::vector<std::size_t> lengths = {0, 1, 2, 3, 4, 5, 67, 68, 69};
  for (const std::size_t edge :
       {64, 128, 1024, 2 << 10, 3 << 10, 4 << 10, 5 << 10, 8 << 10, 16 << 10, 17 << 10, 31 << 10,
        32 << 10, 129 << 10, 255 << 10, 256 << 10, 257 << 10, 512 << 10, 768 << 10}) {
    lengths.insert(lengths.end(), {edge - 1, edge, edge + 1});
  }
  return lengths;
}

Bytes read_file(const fs::path& path) {
  Bytes bytes(fs::file_size(path));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(bytes.size()));
  return bytes;
}

void write_file(const fs::path& path, ByteSpan bytes) {
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(bytes.data()),
             static_cast<std::streamsize>(bytes.size()));
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  if (!fs::exists(folder)) return files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

void PrintTo(const State& state, std::ostream* out) {
  for (const auto& [key, bytes] : state) {
    *out << key << ": " << bytes.size() << " bytes, " << blake3(bytes).hex().substr(0, 8) << "; ";
  }
}

State sample_state(std::uint64_t seed) {
  return {{"weights", random_weights(150'000, 2, seed)},
          {"noise", random_bytes(kChunkSize + 5, seed)},
          {"constant", Bytes(40'000, static_cast<std::byte>(seed))}};
}

State drifted(State state, std::uint64_t seed) {
  std::mt19937 generator(seed);
  for (auto& [key, bytes] : state) {
    for (std::size_t i = 0; key.starts_with("weights") && i + 1 < bytes.size(); i += 2) {
      std::uint16_t element = 0;
      std::memcpy(&element, &bytes[i], sizeof element);
      element = static_cast<std::uint16_t>(element + generator() % 3 - 1);
      std::memcpy(&bytes[i], &element, sizeof element);
    }
  }
  return state;
}

State nudged(State state, std::uint64_t seed) {
  std::mt19937 generator(seed);
  std::geometric_distribution<std::size_t> gap(0.01);
  for (auto& [key, bytes] : state) {
    for (std::size_t i = gap(generator); key.starts_with("weights") && 2 * i < bytes.size();
         i += 1 + gap(generator)) {
      bytes[2 * i] ^= std::byte{1};
    }
  }
  return state;
}

TensorToSave flat_tensor(const std::string& key, const ConstBuffer& buffer) {
  const DType dtype = key.starts_with("weights") ? DType{"bfloat16", 2} : DType{};
  const auto count = static_cast<std::int64_t>(buffer.size / dtype.size);
  return {{key}, {Layout::contiguous(dtype, {count}), buffer}};
}

std::vector<TensorToSave> tensors_of(const State& state) {
  std::vector<TensorToSave> tensors;
  for (const auto& [key, bytes] : state) {
    tensors.push_back(flat_tensor(key, {bytes.data(), bytes.size()}));
  }
  return tensors;
}

SaveResult save(const Store& store, const std::string& name, const State& state,
                const SaveOptions& options) {
  return store.save(name, tensors_of(state), options);
}

State load(const Store& store, const std::string& name, const LoadOptions& options) {
  State state;
  for (const auto& [key, tensor, memory] : store.load(name, options)) {
    const auto* first = static_cast<const std::byte*>(tensor.storage.data) + tensor.layout.offset;
    state[to_string(key)].assign(first, first + tensor.layout.extent());
  }
  return state;
}

Model load_all(const Store& store) {
  Model model;
  for (const std::string& name : store.names()) model[name] = load(store, name);
  return model;
}

State removed_state() { return {{"x", random_bytes(30'000, 1)}}; }

Model fill_with_history(const Store& store) {
  Model live;
  save(store, "run/9", removed_state());
  State state = {{"weights", random_weights(6000, 2, 1)}, {"frozen", random_bytes(9000, 2)}};
  for (int step = 0; step < 5; ++step) {
    state = drifted(state, step);
    save(store, "run/" + std::to_string(step), state);
    if (step >= 3) live["run/" + std::to_string(step)] = state;
  }
  store.prune("", {.keep_last = 2});
  return live;
}

void append_record(Backend& backend, const std::vector<Change>& changes) {
  ReplayedLog(backend, {.reads_tables = false}).commit([&] { return changes; });
}

std::vector<std::string> pack_files(Backend& backend) {
  std::vector<std::string> files;
  for (const PackStatus& pack : ReplayedLog(backend, {.reads_tables = false}).all_packs()) {
    if (pack.is_live()) files.push_back(pack_file(pack.ref.id));
  }
  return files;
}

PackRef pack_added_by(Backend& backend, std::uint64_t record) {
  const LogRecord found = read_record(backend, record).value();
  return std::get<AddPack>(found.changes.at(count_of<Fence>(found.changes))).pack;
}

std::uint64_t object_bytes(Backend& backend) {
  const ReplayedLog log(backend);
  std::uint64_t bytes = 0;
  for (const auto& [id, pack] : log.packs()) bytes += pack.is_dropped() ? 0 : pack.object_bytes;
  return bytes;
}

int deepest_chain(Backend& backend) {
  const ReplayedLog log(backend);
  int deepest = 0;
  for (const StoredCopy& copy : log.objects()) {
    if (!copy.pack.is_dropped()) deepest = std::max<int>(deepest, copy.depth);
  }
  return deepest;
}

void ruin_byte(Backend& backend, const std::string& pack, std::size_t offset) {
  const auto file = backend.open(pack);
  Bytes bytes(file->size());
  file->read(0, bytes);
  const std::optional<std::uint64_t> body = size_without_parity(bytes.size());
  bytes.at(offset) ^= std::byte{0x55};
  if (body) std::ranges::fill(std::span(bytes).subspan(*body), std::byte{0xFF});
  if (backend.open("spare-" + pack) && !body) backend.put("spare-" + pack, bytes);
  backend.put(pack, bytes);
}

void lose_file(Backend& backend, const std::string& name) {
  backend.remove(name);
  backend.remove("spare-" + name);
}

pid_t in_child(const std::function<void()>& body) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::fflush(stdout);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

FolderTest::FolderTest() {
  std::string pattern = fs::temp_directory_path() / "tensorcas-test-XXXXXX";
  root_ = mkdtemp(pattern.data());
  folder_ = root_ / "store";
  setenv("XDG_CACHE_HOME", (root_ / "cache").c_str(), 1);
}

FolderTest::~FolderTest() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

}  // namespace tensorcas::test
