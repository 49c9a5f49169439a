// The plan of a load into tensors that exist already. Python's load_into, libtorch's load_into and
// load_state_dict, and the DCP reader all make one and carry it out.
//
// A front end walks its target, and tells the plan about each container and tensor. The plan pairs
// the keys, checks dtypes and shapes, and collects every problem. It hands out the work only if
// there is none, so a refusal always comes before the first write.
#pragma once

#include "clients/structure/batches.h"
#include "clients/structure/children.h"

namespace tensorcas::structure {

class LoadPlan {
 public:
  struct Options {
    /// Whether a key that only one side has is a problem.
    bool strict = true;
    /// Whether a target may have another dtype than its source.
    bool converts = false;
    /// Whether it may if both are floating. Nothing if the front end has no such option.
    std::optional<bool> casts{};
    /// Whether a target of another shape is left as it is, and reported. The same applies.
    std::optional<bool> skips_resized{};
  };

  /// `origin` names what is being loaded, in messages.
  LoadPlan(std::string origin, Options options) : origin_(std::move(origin)), options_(options) {}

  /// Pairs the keys of the container at `path` with the saved ones. For each wanted key it returns
  /// the position of its saved key, if there is one. The other saved keys are unexpected.
  std::vector<std::optional<std::size_t>> match(const KeyPath& path, std::span<const Key> wanted,
                                                std::span<const Key> saved);

  /// Reports a part of the target that was not saved, with the tensor if it is or holds one. A tied
  /// weight does not count as missing if it is filled under another key.
  void add_missing(KeyPath path, std::optional<Target> tensor);

  /// Adds a tensor that was saved, and returns its number, which counts from 0.
  std::size_t add_target(KeyPath path, Target target);
  /// Describes that tensor again, after code has run that may have moved its memory.
  void set_target(std::size_t number, Target target);
  void set_source(std::size_t number, Source source);

  /// Adds a problem that only the front end can see: "is a sparse tensor".
  void add_problem(const KeyPath& path, const std::string& problem);

  /// Throws InvalidArgumentError with the problems so far. Having no tensor in common is one
  /// whatever the options say, and `advice` then says what to try.
  void check(const std::string& advice = "") const;

  /// Checks, and returns the work. Batch::Copy::transfer is the number of a target.
  std::vector<Batch> batches() const;

  std::vector<std::string> missing_keys() const;
  const std::vector<std::string>& mismatched_keys() const { return mismatched_keys_; }
  const std::vector<std::string>& unexpected_keys() const { return unexpected_keys_; }

 private:
  struct Missing {
    KeyPath path{};
    std::optional<Target> tensor{};
  };

  std::string origin_;
  Options options_;
  std::vector<KeyPath> paths_;  ///< One for each transfer.
  std::vector<Transfer> transfers_;
  std::vector<Missing> missing_;
  std::vector<std::string> unexpected_keys_;
  std::vector<std::string> mismatched_keys_;
  std::vector<std::string> problems_;
};

/// What to try when none of the wanted keys is among the children of `saved`.
std::string advice_for_other_keys(std::span<const Key> wanted, Ref saved);

}  // namespace tensorcas::structure
