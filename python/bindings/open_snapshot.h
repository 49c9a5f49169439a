// An OpenSnapshot lets Python close a snapshot's files while a traceback still refers to it.
#pragma once

#include "clients/structure/slices.h"
#include "tensorcas/store.h"

namespace tensorcas::python {

class OpenSnapshot {
 public:
  explicit OpenSnapshot(Snapshot snapshot)
      : snapshot_(std::make_unique<Snapshot>(std::move(snapshot))) {}

  Snapshot& get() const {
    if (!snapshot_) throw InvalidArgumentError("the snapshot is closed; open it again");
    return *snapshot_;
  }
  structure::SliceReader& slices() { return slices_; }
  void close() {
    snapshot_.reset();
    slices_ = {};
  }

  /// The bytes of tensors that have been asked of it.
  std::uint64_t read_bytes() const { return read_bytes_; }
  void count_read(std::uint64_t bytes) { read_bytes_ += bytes; }

 private:
  std::uint64_t read_bytes_ = 0;
  std::unique_ptr<Snapshot> snapshot_;
  structure::SliceReader slices_;
};

}  // namespace tensorcas::python
