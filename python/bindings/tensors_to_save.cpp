#include "python/bindings/tensors_to_save.h"

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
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

bool is_atom(nb::handle value) {
  const PyTypeObject* type = Py_TYPE(value.ptr());
  return type == &PyUnicode_Type || type == &PyLong_Type || type == &PyFloat_Type ||
         type == &PyBool_Type || type == &PyBytes_Type || value.is_none();
}

/// Whether an exact torch.Tensor is dense, is on the CPU, and has nothing but values.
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

nb::object TensorsToSave::persistent_id(nb::handle other_id, nb::handle value) {
  if (is_atom(value)) return nb::none();
  if (const auto known = positions_.find(value.ptr()); known != positions_.end()) {
    const nb::object& id = values_[known->second].id;
    return id ? id : nb::int_(first_entry_ + known->second);
  }
  const std::size_t position = values_.size();
  if (value.type().is(tensor_class_) && add_if_plain(value))
    return nb::int_(first_entry_ + position);

  nb::object id;
  // Python code gives up the GIL now and then, and so may find that Python is exiting.
  take_gil_or_sleep([&] { id = nb::steal(PyObject_CallOneArg(other_id.ptr(), value.ptr())); });
  if (!id) throw nb::python_error();
  if (values_.size() > position) values_[position].id = id;
  return id;
}

void TensorsToSave::add(nb::handle value, Layout layout, ConstBuffer storage, std::string device) {
  if (tensors_.size() == tensors_.capacity()) {
    reserve_large(tensors_, 4 * tensors_.size());
    positions_.reserve(tensors_.capacity());
  }
  positions_.emplace(value.ptr(), values_.size());
  values_.push_back({nb::borrow(value)});
  tensors_.push_back({{}, {std::move(layout), storage}, std::move(device)});
}

bool TensorsToSave::add_if_plain(nb::handle tensor) {
  if (!is_plain_on_host(tensor, strided_)) return false;
  const TorchNames& name = torch_names();
  Layout layout{dtype_of(tensor.attr(name.dtype)), sizes_in(tensor.attr(name.shape)),
                sizes_in(tensor.attr(name.stride)())};
  layout.offset = nb::cast<std::uint64_t>(tensor.attr(name.storage_offset)()) * layout.dtype.size;
  const nb::object storage = tensor.attr(name.untyped_storage)();
  const auto address = nb::cast<std::uintptr_t>(storage.attr(name.data_ptr)());
  const auto size = nb::cast<std::uint64_t>(storage.attr(name.nbytes)());
  add(tensor, std::move(layout), {reinterpret_cast<const void*>(address), size}, "cpu");
  storages_.append(storage);
  on_host_.append(tensor);
  return true;
}

bool TensorsToSave::add_key(nb::handle value, KeyPath key) {
  const auto known = positions_.find(value.ptr());
  if (known == positions_.end()) return false;
  TensorToSave& first = tensors_[known->second];
  if (std::exchange(values_[known->second].has_key, true)) {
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
      .def(nb::init<std::size_t>(), "first_entry"_a = 0)
      .def_prop_ro("storages", &TensorsToSave::storages)
      .def_prop_ro("on_host", &TensorsToSave::on_host)
      .def("persistent_id", &TensorsToSave::persistent_id, nb::arg(), nb::arg().none())
      .def("add", &TensorsToSave::add, "value"_a, "layout"_a, "storage"_a, "device"_a)
      .def("add_key", &TensorsToSave::add_key, nb::arg().none(), nb::arg())
      .def("set_storage", &TensorsToSave::set_storage, "position"_a, "storage"_a);
}

}  // namespace tensorcas::python
