#pragma once

// One snapshot from many processes. Each writes a part with Store::save_part() or stage_part(), and
// sends its receipt to one of them, by whatever means they have. That one calls Store::join().

#include <memory>
#include <span>

#include "tensorcas/tensor.h"

namespace tensorcas {

/// A block of a tensor, or all of it.
struct ShardToSave {
  KeyPath key{};
  DType dtype{};
  std::vector<std::int64_t> shape{};  ///< Of the whole tensor.
  Box box{};
  ConstBuffer values{};  ///< Row-major.
  /// The device to record, if it is not the one that holds the bytes now.
  std::string device{};
};

/// Keep it until join() has returned or failed. After that, gc may take whatever it has written and
/// nobody has joined. It serves one thread at a time.
class Part {
 public:
  class Impl;
  explicit Part(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  /// Leaves all but the shards at these positions to other processes. Staged ones are then not
  /// written either, unless the staging budget has run out meanwhile.
  void keep_only(std::span<const std::size_t> shards);
  /// Waits until the shards are durable, or throws why they are not.
  Bytes receipt(const Hooks& hooks = {});

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace tensorcas
