#include "clients/torch/gpus.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <unistd.h>

#include <set>

#include "tensorcas/gpu.h"

namespace tensorcas::libtorch {
namespace {

c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

c10::Device torch_device(Device device) {
  return {at::getAccelerator(/*checked=*/true).value(),
          static_cast<c10::DeviceIndex>(device.ordinal())};
}

std::shared_ptr<void> allocate_scratch(std::uint64_t size, Device device, Stream stream) {
  const c10::Device gpu = torch_device(device);
  c10::Stream owner = current_stream(gpu);
  if (owner.native_handle() != stream.handle) {
    // PyTorch knows a stream that it did not create by its address.
    owner = c10::Stream(c10::Stream::UNSAFE, gpu, reinterpret_cast<c10::StreamId>(stream.handle));
    if (owner.native_handle() != stream.handle) return nullptr;
  }
  const c10::StreamGuard guard(owner);
  try {
    const auto bytes = std::make_shared<at::Tensor>(
        at::empty({static_cast<std::int64_t>(size)}, at::device(gpu).dtype(at::kByte)));
    return {bytes, bytes->mutable_data_ptr()};
  } catch (const c10::OutOfMemoryError&) {
    return nullptr;
  }
}

/// The stream is always the device's current one, which is what PyTorch copies on.
void copy_with_torch(const DeviceCopy& copy) {
  const auto bytes_at = [&](const void* data, bool on_device) {
    const c10::Device device = on_device ? torch_device(copy.device) : c10::kCPU;
    return at::for_blob(const_cast<void*>(data), {static_cast<std::int64_t>(copy.size)})
        .options(at::device(device).dtype(at::kByte))
        .target_device(device)
        .make_tensor();
  };
  bytes_at(copy.to, copy.to_device).copy_(bytes_at(copy.from, !copy.to_device));
}

/// Only PyTorch's own allocator can hold memory back, and what it lends is never resizable.
bool can_be_held_back(const c10::Storage& storage) {
  const c10::Allocator* allocator = storage.allocator();
  return storage.resizable() && allocator != nullptr &&
         std::string_view(typeid(*allocator).name()).find("NativeCachingAllocator") !=
             std::string_view::npos;
}

}  // namespace

Device device_of(c10::Device device) {
  if (device.is_cpu()) return Device::cpu();
  // PyTorch calls AMD's GPUs CUDA too.
  const bool is_nvidia = device.is_cuda() && !at::detail::getCUDAHooks().hasROCM();
  return is_nvidia ? Device::cuda(device.index()) : Device::foreign(device.index());
}

Hooks with_torch_hooks(Hooks hooks) {
  if (!hooks.allocate) {
    hooks.allocate = allocate_scratch;
    hooks.frees_in_stream_order = true;
  }
  if (!hooks.copy) hooks.copy = copy_with_torch;
  return hooks;
}

void await_copies(std::span<const at::Tensor> tensors) try {
  // This starts nothing if CUDA has not been used.
  const auto is_pinned = [](const at::Tensor& tensor) {
    return tensor.is_cpu() && at::globalContext().isPinnedPtr(tensor.storage().data());
  };
  if (!c10::impl::hasDeviceGuardImpl(c10::kCUDA) || std::ranges::none_of(tensors, is_pinned))
    return;
  const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
  for (c10::DeviceIndex index = 0; index < cuda.deviceCount(); ++index) {
    if (!at::detail::getCUDAHooks().hasPrimaryContext(index)) continue;
    const c10::Stream stream = current_stream({c10::kCUDA, index});
    if (!try_wait_for_stream(device_of(stream.device()), {stream.native_handle()})) {
      stream.synchronize();
    }
    if (gettid() == getpid()) cuda.synchronizeDevice(index);
  }
} catch (const c10::Error&) {
  // Every call fails in a forked child, and after a GPU has crashed. What is on the host must still
  // be saved.
} catch (const DeviceError&) {
}

void release(std::span<const at::Tensor> tensors) {
  std::set<c10::DeviceIndex> must_wait;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.is_cuda() || tensor.storage().nbytes() == 0) continue;
    if (can_be_held_back(tensor.storage())) {
      c10::impl::VirtualGuardImpl(c10::kCUDA)
          .recordDataPtrOnStream(tensor.storage().data_ptr(), current_stream(tensor.device()));
    } else {
      must_wait.insert(tensor.device().index());
    }
  }
  for (const c10::DeviceIndex index : must_wait) current_stream({c10::kCUDA, index}).synchronize();
}

}  // namespace tensorcas::libtorch
