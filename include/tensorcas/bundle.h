#pragma once

// Reads and writes PyTorch's two portable forms of compiled code, without PyTorch. A bundle holds
// the cache entries of a whole program, and a standalone artifact holds one graph. "Stock" means
// PyTorch as it comes, without tensorcas.
//
// Nothing in them is executed here. A parser throws FormatError, or CorruptError if the checksum
// fails.

#include <set>
#include <string>
#include <vector>

#include "tensorcas/cache.h"
#include "tensorcas/hash.h"

namespace tensorcas::cache {

struct Artifact {
  std::string type{};
  std::string key{};
  Bytes content{};

  friend bool operator==(const Artifact&, const Artifact&) = default;
};

/// What torch.compiler.save_cache_artifacts() returns. It keeps artifacts of any type.
class Bundle {
 public:
  /// Takes every section, where PyTorch takes only the last of each type.
  static Bundle parse(ByteSpan blob);
  /// With one section for each type.
  Bytes serialize() const;

  /// Skips what it holds already. Throws FormatError for a key that would leave the cache folder.
  void add(Artifact artifact);
  void merge(const Bundle& other);
  const std::vector<Artifact>& artifacts() const { return artifacts_; }

 private:
  std::vector<Artifact> artifacts_;
  std::set<std::tuple<std::string, std::string, Address>> held_;
};

/// Puts the artifacts into the cache. Those of stock PyTorch do not say which CPU they were made
/// for, so they are served to machines with the same host_context() as this one.
void import_bundle(Cache& cache, const Bundle& bundle);

enum class BundleFor {
  kStock,      ///< The entries that PyTorch has a type for, and that are right for this CPU.
  kTensorcas,  ///< Every entry, binaries too, with its context. Stock PyTorch cannot load it.
};
Bundle export_bundle(Cache& cache, BundleFor reader = BundleFor::kStock);

/// One graph as torch._inductor.standalone_compile made it.
struct Standalone {
  /// A hash of the PyTorch build. Empty if unknown, as the unpacked form leaves it.
  Bytes torch_key{};
  /// Of its one AOTAutograd artifact. Empty in the AOT form.
  std::string key{};
  /// A bundle, or in the AOT form a pickle.
  Bytes payload{};
  // The stock forms hold neither of these.
  std::string torch_version{};
  /// The width of the vectors that its C++ kernels were written for.
  int vector_bits = 0;

  static Standalone parse(ByteSpan binary);
  /// The binary form.
  Bytes serialize() const;
  bool is_aot() const { return key.empty(); }
};

/// The namespace of standalone artifacts' names. They are never evicted.
inline constexpr const char* kStandalones = "cache-standalones";

void save_standalone(const Store& store, const std::string& name, const Standalone& artifact);
Standalone load_standalone(const Store& store, const std::string& name);

/// Whether the path holds either stock form of a standalone artifact, as opposed to a bundle.
bool is_standalone(const std::string& path);
/// Either stock form, taken to be made for this machine's CPU.
Standalone read_standalone(const std::string& path);
/// Adds its files to the folder, and refuses one that holds another artifact. It deletes nothing.
void write_unpacked(const Standalone& artifact, const std::string& folder);

/// For either binary form. A file appears whole or not at all.
Bytes read_blob(const std::string& path);
void write_blob(ByteSpan blob, const std::string& path, bool overwrite = false);

}  // namespace tensorcas::cache
