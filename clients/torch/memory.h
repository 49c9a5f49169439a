// Converts between PyTorch's tensors and the core's pointers and layouts. It copies no element,
// except on a device whose memory has no addresses, where whole storages go through the host.
#pragma once

#include <map>

#include "clients/torch/gpus.h"

namespace tensorcas::libtorch {

/// Why a layout and a storage do not say everything about the tensor's values, and what to do
/// about it; null if they do. The other functions take only tensors without an obstacle.
const char* obstacle(const at::Tensor& tensor);

Layout layout_of(const at::Tensor& tensor);

/// Whether the core can work on the device's memory. The next two need that.
bool is_reachable(c10::Device device);
ConstBuffer buffer_of(const c10::Storage& storage);
std::string digest_of(const at::Tensor& tensor);

/// Whether PyTorch can use the device in this process.
bool is_present(c10::Device device);

// Saving.

/// Keeps alive the host copies that its results may point at.
class Sources {
 public:
  TensorToSave describe(KeyPath key, const at::Tensor& tensor);
  std::span<const at::Tensor> tensors() const { return tensors_; }

 private:
  std::vector<at::Tensor> tensors_;
  std::map<const void*, at::Tensor> host_copies_;  ///< By storage, so that sharing survives.
};

// Loading.

/// Where tensors go. Throws DeviceError if that device is not present.
c10::Device choose_device(const std::string& saved_on, std::optional<c10::Device> wanted);

/// The memory of tensors that are being loaded. Fill buffer(), then deliver(), then take views.
class Allocation {
 public:
  Allocation(std::uint64_t size, c10::Device device);

  MutableBuffer buffer() const;
  void deliver();
  /// Throws FormatError if this PyTorch lacks the dtype.
  at::Tensor view(const Layout& layout, bool requires_grad = false) const;

 private:
  c10::Device device_;
  at::Tensor bytes_;
};

// Loading in place.

/// On a device that is not reachable, the address only tells the storage apart from others.
MutableBuffer mutable_buffer_of(const c10::Storage& storage);
/// Tells autograd that the tensor was written to behind its back.
void bump_version(const at::Tensor& tensor);
/// Where the target is expanded, the source must be too.
void overwrite(const at::Tensor& target, const at::Tensor& source);

}  // namespace tensorcas::libtorch
