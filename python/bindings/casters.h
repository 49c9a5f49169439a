// Converts the values that cross between C++ and Python without a class of the module's own.
//
// Addresses and Bytes cross as bytes, and key paths as tuples. A result that users see becomes one
// of the package's dataclasses, with each field passed by its name.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "tensorcas/store.h"

namespace tensorcas::python {

namespace nb = nanobind;
using nb::literals::operator""_a;

/// For a member that is an object itself. A copy is cheaper than keeping its owner alive.
inline constexpr auto kCopy = nb::rv_policy::copy;

/// Paths need not be UTF-8.
inline std::string from_bytes(const nanobind::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}
inline nanobind::bytes to_bytes(const std::string& text) {
  return nanobind::bytes(text.data(), text.size());
}

/// Python numbers the host -1, NVIDIA's GPUs from 0 up, and other GPUs from -2 down.
inline Device device_of(int ordinal) {
  if (ordinal == -1) return Device::cpu();
  return ordinal >= 0 ? Device::cuda(ordinal) : Device::foreign(-2 - ordinal);
}
inline int ordinal_of(Device gpu) { return gpu.is_cuda() ? gpu.ordinal() : -2 - gpu.ordinal(); }

/// Python has one kind of buffer, for reading and for writing.
inline MutableBuffer writable(ConstBuffer buffer) {
  return {const_cast<void*>(buffer.data), buffer.size, buffer.device, buffer.stream};
}
inline MutableByteSpan host_bytes(ConstBuffer buffer) {
  return {static_cast<std::byte*>(writable(buffer).data), buffer.size};
}

template <class T>
struct Dataclass {};

/// Makes a Type arrive in Python as tensorcas.module.name. The keyword arguments that follow see
/// the C++ value as `it`.
#define TENSORCAS_DATACLASS(Type, module, name, ...)                                      \
  template <>                                                                             \
  struct Dataclass<Type> {                                                                \
    static constexpr auto kName = nb::detail::const_name("tensorcas." #module "." #name); \
    static nb::object make(const Type& it) {                                              \
      return nb::module_::import_("tensorcas." #module).attr(#name)(__VA_ARGS__);         \
    }                                                                                     \
  }
#define FIELD(name) nb::arg(#name) = it.name

TENSORCAS_DATACLASS(SaveResult, _results, SaveResult, "address"_a = it.address.hex(),
                    FIELD(logical_bytes), FIELD(new_bytes), FIELD(stored_bytes),
                    FIELD(downloaded_bytes));

}  // namespace tensorcas::python

namespace nanobind::detail {

template <>
struct type_caster<tensorcas::Address> {
  NB_TYPE_CASTER(tensorcas::Address, const_name("bytes"))

  template <class Flags>
  bool from_python(handle source, Flags /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!isinstance<bytes>(source) || borrow<bytes>(source).size() != sizeof value) return false;
    std::memcpy(value.bytes.data(), borrow<bytes>(source).data(), sizeof value);
    return true;
  }

  static handle from_cpp(const Value& address, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&address), sizeof address);
  }
};

template <>
struct type_caster<tensorcas::Bytes> {
  NB_TYPE_CASTER(tensorcas::Bytes, const_name("bytes"))

  template <class Flags>  // NOLINTNEXTLINE(bugprone-exception-escape): nanobind demands noexcept.
  bool from_python(handle source, Flags /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!isinstance<bytes>(source)) return false;
    const auto* first = static_cast<const std::byte*>(borrow<bytes>(source).data());
    value.assign(first, first + borrow<bytes>(source).size());
    return true;
  }

  static handle from_cpp(const Value& data, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(data.data()), std::ssize(data));
  }
};

template <>
struct type_caster<tensorcas::KeyPath>
    : list_caster<tensorcas::KeyPath, tensorcas::KeyPath::value_type> {
  static constexpr auto Name = const_name("tuple[str | int, ...]");

  static handle from_cpp(const Value& key, rv_policy policy, cleanup_list* cleanup) noexcept {
    const object parts = steal(list_caster::from_cpp(key, policy, cleanup));
    return parts ? PyList_AsTuple(parts.ptr()) : nullptr;
  }
};

template <class T>
requires requires { tensorcas::python::Dataclass<T>::kName; }
struct type_caster<T> {
  NB_TYPE_CASTER(T, tensorcas::python::Dataclass<T>::kName)

  static handle from_cpp(const T& source, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      return tensorcas::python::Dataclass<T>::make(source).release();
    } catch (python_error& error) {
      error.restore();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return {};
  }
};

}  // namespace nanobind::detail
