#include "clients/torch/memory.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "tensorcas/display.h"
#include "tensorcas/hash.h"

namespace tensorcas::libtorch {
namespace {

template <class Pointer>
BasicBuffer<Pointer> buffer_on(c10::Device device, Pointer data, std::uint64_t size) {
  if (device.is_cpu()) return {data, size};
  if (!device.is_cuda()) return {data, size, device_of(device)};
  const c10::Stream current = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  return {data, size, device_of(device), {current.native_handle()}};
}

at::Tensor new_bytes(std::uint64_t size, c10::Device device) {
  return at::empty({static_cast<std::int64_t>(size)}, at::device(device).dtype(at::kByte));
}

c10::ScalarType scalar_type_of(const DType& dtype) {
  const auto& types = c10::getStringToDtypeMap();
  const auto found = types.find(dtype.name);
  if (found == types.end() || c10::isQIntType(found->second) ||
      c10::elementSize(found->second) != dtype.size) {
    throw FormatError("this libtorch has no plain " + std::to_string(dtype.size) + "-byte dtype " +
                      quote(dtype.name) + "; upgrade it, or set `key` to load another part");
  }
  return found->second;
}

int count_devices(c10::DeviceType type) {
  return c10::impl::hasDeviceGuardImpl(type) ? c10::impl::VirtualGuardImpl(type).deviceCount() : 0;
}

}  // namespace

const char* obstacle(const at::Tensor& tensor) {
  if (tensor.is_nested()) return "is a nested tensor; use the list that unbind() returns";
  if (tensor.layout() != at::kStrided) return "is a sparse or MKL-DNN tensor; use to_dense()";
  if (tensor.is_quantized()) return "is a quantized tensor; use dequantize() or int_repr()";
  if (tensor.is_meta()) return "is a meta tensor, which has no values; put it on a real device";
  if (!tensor.has_storage() || tensor._is_zerotensor()) return "has no storage; use clone()";
  const Layout layout = layout_of(tensor);
  if (layout.extent() > 0 && layout.offset + layout.extent() > tensor.storage().nbytes()) {
    return "reaches past its storage, which was freed or resized; allocate it again";
  }
  return nullptr;
}

Layout layout_of(const at::Tensor& tensor) {
  const auto size = static_cast<std::uint32_t>(tensor.element_size());
  return {{std::string(c10::getDtypeNames(tensor.scalar_type()).first), size},
          tensor.sizes().vec(),
          tensor.strides().vec(),
          static_cast<std::uint64_t>(tensor.storage_offset()) * size,
          tensor.is_conj(),
          tensor.is_neg()};
}

bool is_reachable(c10::Device device) {
  return device.is_cpu() || device.is_cuda() || device.is_xpu();
}

ConstBuffer buffer_of(const c10::Storage& storage) {
  return buffer_on(storage.device(), storage.data(), storage.nbytes());
}

MutableBuffer mutable_buffer_of(const c10::Storage& storage) {
  return buffer_on(storage.device(), storage.mutable_data(), storage.nbytes());
}

std::string digest_of(const at::Tensor& tensor) {
  await_copies({&tensor, 1});
  const at::Tensor plain = tensor.resolve_conj().resolve_neg().contiguous();
  return digest({layout_of(plain), buffer_of(plain.storage())}, 0, with_torch_hooks({})).hex();
}

bool is_present(c10::Device device) {
  return device.is_cpu() || std::max<int>(device.index(), 0) < count_devices(device.type());
}

TensorToSave Sources::describe(KeyPath key, const at::Tensor& tensor) {
  c10::Storage storage = tensors_.emplace_back(tensor).storage();
  if (!is_reachable(tensor.device())) {
    const auto [copy, is_new] = host_copies_.try_emplace(storage.unsafeGetStorageImpl());
    if (is_new) copy->second = new_bytes(0, tensor.device()).set_(storage).cpu();
    storage = copy->second.storage();
  }
  return {std::move(key), {layout_of(tensor), buffer_of(storage)}, tensor.device().str()};
}

c10::Device choose_device(const std::string& saved_on, std::optional<c10::Device> wanted) {
  std::string problem;
  try {
    const c10::Device device = wanted ? *wanted : c10::Device(saved_on);
    if (is_present(device)) return device;
    const int count = count_devices(device.type());
    problem = "this process has " + (count > 0 ? "only " + std::to_string(count) : "no") + " " +
              c10::DeviceTypeName(device.type(), /*lower_case=*/true) + " device" +
              (count > 1 ? "s" : "");
  } catch (const c10::Error&) {
    problem = "this libtorch does not know that device";
  }
  throw DeviceError("tensors were saved on " + quote(saved_on) +
                    (wanted ? " and are to go to " + quote(wanted->str()) : "") + ", but " +
                    problem + "; pass {.device = torch::kCPU} to load them on the CPU");
}

Allocation::Allocation(std::uint64_t size, c10::Device device)
    : device_(device), bytes_(new_bytes(size, is_reachable(device) ? device : c10::kCPU)) {}

MutableBuffer Allocation::buffer() const {
  return buffer_on(bytes_.device(), bytes_.mutable_data_ptr(), bytes_.nbytes());
}

void Allocation::deliver() {
  if (!is_reachable(device_)) bytes_ = bytes_.to(device_);
}

at::Tensor Allocation::view(const Layout& layout, bool requires_grad) const {
  at::Tensor bytes = bytes_;
  auto offset = static_cast<std::int64_t>(layout.offset);
  if (offset % layout.dtype.size != 0) {  // PyTorch counts offsets in whole elements.
    bytes = bytes.slice(0, std::exchange(offset, 0)).clone();
  }
  at::Tensor tensor = at::empty({0}, bytes.options().dtype(scalar_type_of(layout.dtype)));
  tensor.set_(bytes.storage(), offset / layout.dtype.size, layout.shape, layout.strides);
  tensor._set_conj(layout.conjugated);
  tensor._set_neg(layout.negated);
  if (requires_grad) tensor.requires_grad_();
  return tensor;
}

void bump_version(const at::Tensor& tensor) {
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

void overwrite(const at::Tensor& target, const at::Tensor& source) {
  const c10::InferenceMode inference(target.is_inference());
  const c10::NoGradGuard no_grad;
  at::Tensor into = target;
  at::Tensor from = source;
  for (std::int64_t d = 0; d < target.dim(); ++d) {
    if (target.stride(d) != 0 || target.size(d) <= 1) continue;
    into = into.narrow(d, 0, 1);
    from = from.narrow(d, 0, 1);
  }
  into.copy_(from);
}

}  // namespace tensorcas::libtorch
