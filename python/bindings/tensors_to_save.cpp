#include "python/bindings/tensors_to_save.h"

#include "python/bindings/casters.h"
#include "python/bindings/module.h"
#include "support/large_vector.h"

namespace tensorcas::python {
namespace {

/// Python finds an attribute fastest by an interned name. The reference is never given back.
nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

/// The attributes of PyTorch's tensors and storages that describe a plain tensor.
struct TorchNames {
  nb::handle attributes = interned("__dict__");
  nb::handle data_ptr = interned("data_ptr");
  nb::handle dtype = interned("dtype");
  nb::handle is_conj = interned("is_conj");
  nb::handle is_cpu = interned("is_cpu");
  nb::handle is_neg = interned("is_neg");
  nb::handle is_nested = interned("is_nested");
  nb::handle is_quantized = interned("is_quantized");
  nb::handle layout = interned("layout");
  nb::handle nbytes = interned("nbytes");
  nb::handle requires_grad = interned("requires_grad");
  nb::handle shape = interned("shape");
  nb::handle storage_offset = interned("storage_offset");
  nb::handle stride = interned("stride");
  nb::handle untyped_storage = interned("untyped_storage");
};

const TorchNames& torch_names() {
  static const TorchNames names;
  return names;
}

bool is_plain_on_host(nb::handle tensor, nb::handle strided) {
  const TorchNames& name = torch_names();
  const auto is = [&](nb::handle flag) { return nb::cast<bool>(tensor.attr(flag)); };
  const auto says = [&](nb::handle method) { return nb::cast<bool>(tensor.attr(method)()); };
  return is(name.is_cpu) && tensor.attr(name.layout).is(strided) && !is(name.requires_grad) &&
         !is(name.is_quantized) && !is(name.is_nested) && !says(name.is_conj) &&
         !says(name.is_neg) && nb::len(nb::getattr(tensor, name.attributes)) == 0;
}

/// Unlike a cast, this does not first copy a torch.Size into a plain tuple.
std::vector<std::int64_t> sizes_in(const nb::object& sizes) {
  const auto numbers = nb::cast<nb::tuple>(sizes);
  std::vector<std::int64_t> result;
  result.reserve(numbers.size());
  for (const nb::handle number : numbers) result.push_back(nb::cast<std::int64_t>(number));
  return result;
}

}  // namespace

std::optional<std::size_t> TensorsToSave::position_of(nb::handle value) const {
  const auto found = positions_.find(value.ptr());
  return found != positions_.end() ? std::optional(found->second) : std::nullopt;
}

void TensorsToSave::add(nb::object value, Layout layout, ConstBuffer storage, std::string device) {
  if (tensors_.size() == tensors_.capacity()) {
    reserve_large(tensors_, 4 * tensors_.size());
    positions_.reserve(tensors_.capacity());
  }
  positions_.emplace(value.ptr(), values_.size());
  values_.push_back({std::move(value)});
  tensors_.push_back({{}, {std::move(layout), storage}, std::move(device)});
}

nb::object TensorsToSave::add_if_plain(const nb::object& tensor) {
  if (!is_plain_on_host(tensor, strided_)) return nb::none();
  const TorchNames& name = torch_names();
  Layout layout{dtype_of(tensor.attr(name.dtype)), sizes_in(tensor.attr(name.shape)),
                sizes_in(tensor.attr(name.stride)())};
  layout.offset = nb::cast<std::uint64_t>(tensor.attr(name.storage_offset)()) * layout.dtype.size;
  nb::object storage = tensor.attr(name.untyped_storage)();
  const auto address = nb::cast<std::uintptr_t>(storage.attr(name.data_ptr)());
  const auto size = nb::cast<std::uint64_t>(storage.attr(name.nbytes)());
  add(tensor, std::move(layout), {reinterpret_cast<const void*>(address), size}, "cpu");
  return storage;
}

bool TensorsToSave::add_key(nb::handle value, KeyPath key) {
  const std::optional<std::size_t> position = position_of(value);
  if (!position) return false;
  TensorToSave& first = tensors_[*position];
  if (std::exchange(values_[*position].has_key, true)) {
    tensors_.push_back({std::move(key), first.tensor, first.device});
  } else {
    first.key = std::move(key);
  }
  return true;
}

void TensorsToSave::set_storage(std::size_t position, ConstBuffer storage) {
  tensors_.at(position).tensor.storage = storage;
}

const DType& TensorsToSave::dtype_of(const nb::object& torch_dtype) {
  if (!torch_dtype.is(last_torch_dtype_)) {
    const std::string name = nb::str(torch_dtype).c_str();
    last_dtype_ = {name.substr(name.find('.') + 1),
                   nb::cast<std::uint32_t>(torch_dtype.attr("itemsize"))};
    last_torch_dtype_ = torch_dtype;
  }
  return last_dtype_;
}

void bind_tensors_to_save(nb::module_& module) {
  nb::class_<TensorsToSave>(module, "TensorsToSave")
      .def(nb::init<>())
      .def("position_of", &TensorsToSave::position_of)
      .def("add", &TensorsToSave::add, "value"_a, "layout"_a, "storage"_a, "device"_a)
      .def(
          "add_if_plain", &TensorsToSave::add_if_plain,
          nb::sig("def add_if_plain(self, tensor: torch.Tensor, /) -> torch.UntypedStorage | None"))
      .def("add_key", &TensorsToSave::add_key, nb::arg().none(), nb::arg())
      .def("set_storage", &TensorsToSave::set_storage, "position"_a, "storage"_a);
}

}  // namespace tensorcas::python
