// Collects the tensors, storages and arrays that _encode.py meets while it pickles an object.
//
// It knows each by its identity, and keeps it alive. Its methods need the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <memory_resource>
#include <optional>
#include <unordered_map>

#include "tensorcas/store.h"

namespace tensorcas::python {

class TensorsToSave {
 public:
  /// One for each value that was added, in order, and then one for each further key.
  const std::vector<TensorToSave>& all() const { return tensors_; }

  std::optional<std::size_t> position_of(nanobind::handle value) const;
  /// It has no key until add_key(). Every value must be added before the first key is.
  void add(nanobind::object value, Layout layout, ConstBuffer storage, std::string device);
  /// For an exact torch.Tensor. If it is dense, is on the CPU and has nothing but values, this adds
  /// it and returns its storage. Otherwise it returns None.
  nanobind::object add_if_plain(const nanobind::object& tensor);
  /// Returns false if the value was not added. A second key becomes an entry of its own.
  bool add_key(nanobind::handle value, KeyPath key);
  void set_storage(std::size_t position, ConstBuffer storage);

 private:
  struct Value {
    nanobind::object object;
    bool has_key = false;
  };

  const DType& dtype_of(const nanobind::object& torch_dtype);

  std::vector<TensorToSave> tensors_;
  std::vector<Value> values_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<PyObject*, std::size_t> positions_{&memory_};
  nanobind::object strided_ = nanobind::module_::import_("torch").attr("strided");
  nanobind::object last_torch_dtype_;
  DType last_dtype_;
};

}  // namespace tensorcas::python
