#pragma once

// How names make up runs. A run is a series of checkpoints, and a checkpoint is one snapshot or a
// folder of them. Listing, latest(), prune(), push() and the default parent all go by this.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensorcas {

/// Where a snapshot belongs, going by its name alone.
struct RunPlace {
  /// The name itself, or a folder above it that is named for a step, such as "run/checkpoint-5".
  std::string checkpoint{};
  /// Equal for checkpoints that lie in one folder, and whose names differ only in their step,
  /// epoch, score or time. It has a NUL in the place of each of those.
  std::string run{};
  std::optional<std::uint64_t> step{};
  /// The checkpoint's name has several numbers that could be the step, or one that could be a
  /// job's.
  bool step_is_in_doubt = false;
  /// It has a step, or a part to play, such as "best" or "last".
  bool is_named_like_a_checkpoint = false;

  /// What holds the checkpoint: "", or a name that ends in '/'.
  std::string folder() const { return checkpoint.substr(0, checkpoint.rfind('/') + 1); }
};

RunPlace place_of(std::string_view name);

/// Whether the name starts with the prefix, and is not of another run that merely begins alike.
/// "run1" covers "run1/5" and "run1-step5", but not "run10/5" or "run1-retry/5". A prefix that ends
/// in punctuation, such as "run-" or "run1/", covers every name that starts with it.
bool covers(std::string_view prefix, std::string_view name);

}  // namespace tensorcas
