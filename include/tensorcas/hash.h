#pragma once

// This header hashes without a store. Each function waits for its result and is safe to call from
// any thread; PendingDigests does not wait. `threads` counts host threads; 0 means one for each
// core this process may use, at most 16.

#include <memory>
#include <span>
#include <vector>

#include "tensorcas/address.h"
#include "tensorcas/buffer.h"
#include "tensorcas/tensor.h"

namespace tensorcas {

/// Plain BLAKE3 of host memory of any length: what b3sum prints.
Address blake3(ByteSpan bytes, int threads = 1);

/// The address of every chunk of every buffer, in order. Buffers are hashed where they live, with
/// one launch for all that share a device and a stream.
std::vector<Address> hash_chunks(std::span<const ConstBuffer> buffers, int threads = 0,
                                 const Hooks& hooks = {});

/// The address that each buffer has as a storage.
std::vector<Address> hash_storages(std::span<const ConstBuffer> buffers, int threads = 0,
                                   const Hooks& hooks = {});

/// Identifies a tensor's dtype, shape and values, whatever its strides, offset and device: the
/// address of its contiguous copy. A tensor on a GPU must be contiguous already, and no tensor may
/// be marked conjugated or negated.
Address digest(const ConstTensor& tensor, int threads = 0, const Hooks& hooks = {});

/// The digest() of many tensors, which a GPU may still be working on. It may move to another
/// thread.
class PendingDigests {
 public:
  /// Enqueues one launch for all tensors that share a GPU and a stream, hashes those on the host,
  /// and returns. The tensors may then be changed or freed, on a GPU by later work on their stream.
  /// It waits for a GPU only on its first use, or if that cannot run the kernels.
  ///
  /// The hooks run only during the call. Unless they free in stream order, memory from
  /// `hooks.allocate` is released with this object.
  explicit PendingDigests(std::span<const ConstTensor> tensors, int threads = 0,
                          const Hooks& hooks = {});
  PendingDigests(PendingDigests&&) noexcept;
  PendingDigests& operator=(PendingDigests&&) noexcept;
  /// Waits for the launches.
  ~PendingDigests();

  /// Waits for the launches, and for nothing that was enqueued after them.
  std::vector<Address> get();

 private:
  struct Work;
  std::unique_ptr<Work> work_;
};

}  // namespace tensorcas
