// Collects the tensors, storages and arrays that _encode.py meets while it pickles an object.
//
// It knows each by its identity, and keeps it alive. Its methods need the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <memory_resource>
#include <unordered_map>

#include "tensorcas/store.h"

namespace tensorcas::python {

class TensorsToSave {
 public:
  using List = nanobind::typed<nanobind::list, nanobind::any>;

  /// `first_entry` is the number that the first value gets in the pickle.
  explicit TensorsToSave(std::size_t first_entry) : first_entry_(first_entry) {}

  /// One for each value that was added, in order, and then one for each further key.
  const std::vector<TensorToSave>& all() const { return tensors_; }
  /// The storage of each value, or None. Whoever calls add() must append to it.
  const List& storages() const { return storages_; }
  /// The tensors and storages that are on the CPU. The same applies.
  const List& on_host() const { return on_host_; }

  /// What stands for a value in the pickle, or None. It answers by itself for strings and numbers,
  /// for what it has seen before, and for the plain tensors on the CPU, which it adds. For any
  /// other value it calls `other_id`, which may add it.
  nanobind::object persistent_id(nanobind::handle other_id, nanobind::handle value);
  /// It has no key until add_key(). Every value must be added before the first key is.
  void add(nanobind::handle value, Layout layout, ConstBuffer storage, std::string device);
  /// Returns false if the value was not added. A second key becomes an entry of its own.
  bool add_key(nanobind::handle value, KeyPath key);
  void set_storage(std::size_t position, ConstBuffer storage);

 private:
  struct Value {
    nanobind::object object;
    nanobind::object id{};  ///< Null if it is just the number of its entry.
    bool has_key = false;
  };

  bool add_if_plain(nanobind::handle tensor);
  const DType& dtype_of(const nanobind::object& torch_dtype);

  std::size_t first_entry_;
  std::vector<TensorToSave> tensors_;
  List storages_;
  List on_host_;
  std::vector<Value> values_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<PyObject*, std::size_t> positions_{&memory_};
  nanobind::object tensor_class_ = nanobind::module_::import_("torch").attr("Tensor");
  nanobind::object strided_ = nanobind::module_::import_("torch").attr("strided");
  nanobind::object last_torch_dtype_;
  DType last_dtype_;
};

}  // namespace tensorcas::python
