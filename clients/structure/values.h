// Reads the values of a stored tensor in row-major order, whatever its strides, for the clients
// that convert or compare tensors without PyTorch.
#pragma once

#include "tensorcas/snapshot.h"

namespace tensorcas {

/// A stored tensor's values in row-major order, with conjugation and negation applied. One that is
/// stored in that order is read on demand; any other is held in memory.
class Values {
 public:
  /// How much a caller should read at a time. It holds whole chunks.
  static constexpr std::uint64_t kWindow = std::uint64_t{32} << 20;

  Values(Reader& reader, StoredTensor tensor);

  std::uint64_t size() const { return size_; }
  /// Whether byte i of the values is byte i of the storage.
  bool is_verbatim() const;
  /// The range must hold whole elements.
  void read(std::uint64_t offset, MutableByteSpan into);
  void for_each_window(const std::function<void(ByteSpan)>& consume);

 private:
  void gather();

  Reader& reader_;
  StoredTensor tensor_;
  Layout packed_;
  std::uint64_t size_;
  bool is_packed_;
  Bytes gathered_;
};

}  // namespace tensorcas
