#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "store/format/record.h"
#include "tensorcas/store.h"

namespace tensorcas {

inline void PrintTo(const Address& address, std::ostream* out) {  // NOLINT: GoogleTest's name.
  *out << address.hex();
}

}  // namespace tensorcas

namespace tensorcas::test {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

/// Tests that try every operation in turn try only some under a sanitizer.
inline constexpr int kSweepStep = kSanitized ? 11 : 1;

/// Set by `make soak`, under which the sweeps try every combination and the soak runs for minutes.
inline bool is_thorough() { return std::getenv("TENSORCAS_THOROUGH") != nullptr; }

/// For sweeps over operations of several hundred steps.
inline int long_sweep_step() { return is_thorough() ? 1 : kSanitized ? 41 : 7; }

inline constexpr std::size_t kMiB = 1 << 20;

#define EXPECT_ERROR(statement, Type, text) \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<Type>(testing::HasSubstr(text)))

Bytes random_bytes(std::size_t size, std::uint64_t seed);
/// Normally distributed floats of 2 (bfloat16), 4 or 8 bytes.
Bytes random_weights(std::size_t count, std::size_t width, std::uint64_t seed);
/// Lengths on both sides of every boundary in BLAKE3, its SIMD groups and chunking.
std::vector<std::size_t> boundary_lengths();

Bytes read_file(const fs::path& path);
void write_file(const fs::path& path, ByteSpan bytes);
std::vector<fs::path> files_in(const fs::path& folder);

/// Named byte strings: the simplest thing to save and compare.
class State : public std::map<std::string, Bytes> {
 public:
  using map::map;
  friend void PrintTo(const State& state, std::ostream* out);  // NOLINT: GoogleTest's name.
};

/// Three tensors of different codecs and sizes, about 600 KiB in all.
State sample_state(std::uint64_t seed);
/// The same, after some training: each of the weights has moved a few steps of its precision.
State drifted(State state, std::uint64_t seed);
/// The same after a tiny step, which moves one weight in a hundred.
State nudged(State state, std::uint64_t seed);

TensorToSave flat_tensor(const std::string& key, const ConstBuffer& buffer);
std::vector<TensorToSave> tensors_of(const State& state);
SaveResult save(const Store& store, const std::string& name, const State& state,
                const SaveOptions& options = {});
State load(const Store& store, const std::string& name, const LoadOptions& options = {});

/// What a store should hold.
using Model = std::map<std::string, State>;
Model load_all(const Store& store);

/// Fills a store with a pack that is all garbage, packs that are partly so, and a chain of deltas
/// whose bases are. Its six saves are the log's first records. What stays is "run/3" and "run/4".
Model fill_with_history(const Store& store);
/// What that saved first.
State removed_state();

/// Commits the changes as they are.
void append_record(Backend& backend, const std::vector<Change>& changes);

/// The files that hold a store's live packs, inline ones included, oldest first.
std::vector<std::string> pack_files(Backend& backend);
PackRef pack_added_by(Backend& backend, std::uint64_t record);
/// What the objects in all packs take, without any parity.
std::uint64_t object_bytes(Backend& backend);
/// The highest depth of any copy that is not dropped.
int deepest_chain(Backend& backend);
/// Damages a byte of a pack, so that neither its parity nor its twin makes up for that.
void ruin_byte(Backend& backend, const std::string& pack, std::size_t offset);
/// With its spare or its twin.
void lose_file(Backend& backend, const std::string& name);

/// Runs `body` in a child process, which exits with 0 unless a test's assertion fails there.
pid_t in_child(const std::function<void()>& body);
int status_of(pid_t child);

/// Gives each test a folder, and keeps indexes out of the user's cache.
class FolderTest : public testing::Test {
 protected:
  FolderTest();
  ~FolderTest() override;

  fs::path root_;
  fs::path folder_;  ///< Does not exist yet.
};

}  // namespace tensorcas::test
