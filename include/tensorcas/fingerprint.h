#pragma once

// A fingerprint holds the digest of each tensor of a training step, and none of their bytes. It is
// cheap enough to take at every step, and diverge.h compares those of two runs. Any thread may call
// these functions.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorcas/store.h"

namespace tensorcas::capture {

/// The namespace of fingerprints' names.
inline constexpr const char* kFingerprints = "fingerprints";

/// What a tensor is to a step. The numbers are stored, and causes come before their effects.
enum class Role : std::uint8_t {
  kRandom,   ///< The state of a random generator.
  kData,     ///< A part of the batch.
  kSetting,  ///< A learning rate, or its like.
  kResult,   ///< A loss or an output.
  kGradient,
  kWeight,
  kOptimizer,
  kOther,
};

/// "random", "data" and so on.
const char* name_of(Role role);
/// Goes by words such as "batch" or "rng". The key's parts lie between slashes, and the first part
/// that has such a word decides.
Role guess_role(std::string_view key);

struct KeyedTensor {
  std::string key{};
  ConstTensor tensor{};        ///< As digest() takes it.
  std::optional<Role> role{};  ///< By default it is guessed from the key.
};

struct FingerprintOptions {
  /// What else the arithmetic depends on, for people: "PyTorch 2.16, 8 threads".
  std::string environment{};
  Hooks hooks{};
};

/// Hashes the tensors as PendingDigests does, so it returns without waiting for a GPU. A thread
/// then stores the fingerprint, together with any others that are waiting, before the process
/// exits. The call blocks only while 256 are waiting.
///
/// A name is a run's name and a step, as in "run-a/500". A part such as "rank3" names the rank.
void fingerprint(const Store& store, const std::string& name, std::span<const KeyedTensor> tensors,
                 const FingerprintOptions& options = {});

/// Waits until this process's fingerprints so far are stored, or have failed.
void wait_for_fingerprints(const Hooks& hooks = {});
/// Returns a message for each failure since the last call. Any that are left print at exit.
std::vector<std::string> take_fingerprint_failures();

/// Those that the run's name covers(), oldest first. It waits for this process's own.
std::vector<NameRecord> fingerprints_of(const Store& store, const std::string& run);
/// Forgets them in one commit, and returns their number.
std::size_t remove_fingerprints(const Store& store, const std::string& run);

}  // namespace tensorcas::capture
