// The reads and copies that overwrite tensors in place. This is the lower half of a LoadPlan, and
// needs nothing but the public headers.
//
// Carrying the batches out in order leaves what copying each source into its target, one after
// another, would leave. Bytes go straight into a target wherever its layout allows that.
#pragma once

#include <optional>

#include "tensorcas/objects.h"

namespace tensorcas::structure {

/// A tensor that is to be overwritten.
struct Target {
  Layout layout{};
  /// Nothing if the layout and a storage do not say all about its values, as for a sparse tensor.
  std::optional<MutableBuffer> storage{};
  /// Whether the core can write into that storage. Otherwise its address only tells it apart.
  bool is_reachable = false;
};

/// The values that a target is to get.
struct Source {
  Layout layout{};
  /// Nothing if the front end has the values in memory.
  std::optional<Address> storage{};
  /// Take only this block of them.
  std::optional<Box> box{};
};

struct Transfer {
  Target target{};
  std::optional<Source> source{};  ///< Nothing if the front end fills the target by other means.
};

/// One step for a front end: allocate `scratch_bytes` on the host, call read(), and then make the
/// copies in order, with the framework's own copy.
struct Batch {
  struct Copy {
    std::size_t transfer = 0;
    /// Where the values lie in the scratch memory. Nothing if the front end has them.
    std::optional<Layout> layout{};
  };

  /// Fills the targets that take bytes, and the scratch memory.
  void read(Reader& reader, std::byte* scratch) const;
  /// The same in two steps. All batches may be prepared before the first is applied.
  Patch prepare(Reader& reader, std::byte* scratch) const;

  std::uint64_t scratch_bytes = 0;
  std::vector<Copy> copies{};

  struct Part {
    std::size_t dimension = 0;
    std::int64_t start = 0;
  };
  /// A large tensor is converted to another dtype in parts. If this is set, the first copy fills
  /// only a part of its target, as long as its layout says.
  std::optional<Part> part{};

  struct Read {
    Source source{};
    MutableBuffer into{};
    std::optional<std::uint64_t> scratch_offset{};  ///< Replaces `into.data`.
    bool may_be_held = false;                       ///< As for a StorageRead.
  };
  std::vector<Read> reads{};
};

/// Equal for tensors that are the same view of the same memory, as tied weights are.
struct View {
  Device device{};
  std::uintptr_t address = 0;
  std::string dtype{};
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> strides{};

  friend bool operator<(const View& a, const View& b) {
    return std::tie(a.device, a.address, a.dtype, a.shape, a.strides) <
           std::tie(b.device, b.address, b.dtype, b.shape, b.strides);
  }
};

/// Nothing for a target without plain memory, or without elements.
std::optional<View> view_of(const Target& target);

/// Each target must have the shape of its source, and lie within its storage.
std::vector<Batch> plan_batches(std::span<const Transfer> transfers);

}  // namespace tensorcas::structure
