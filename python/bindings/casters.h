#pragma once

// Addresses cross into Python as bytes, and buffers and layouts as the tuples that _core.pyi names.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "tensorcas/diff.h"
#include "tensorcas/hash.h"
#include "tensorcas/store.h"

namespace tensorcas::python {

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

/// Specialised with a `Tuple`, and with `from` or `to` for the directions that are used.
template <class T>
struct AsTuple {};

template <class Pointer>
struct AsTuple<BasicBuffer<Pointer>> {
  using Tuple = std::tuple<std::uintptr_t, std::uint64_t, int, std::uintptr_t>;
  static BasicBuffer<Pointer> from(std::uintptr_t data, std::uint64_t size, int ordinal,
                                   std::uintptr_t stream) {
    return {reinterpret_cast<Pointer>(data),
            size,
            device_of(ordinal),
            {reinterpret_cast<void*>(stream)}};
  }
};

template <>
struct AsTuple<Layout> {
  using Sizes = std::vector<std::int64_t>;
  using Tuple = std::tuple<std::string, std::uint32_t, Sizes, Sizes, std::uint64_t, bool, bool>;
  static Layout from(std::string dtype, std::uint32_t size, Sizes shape, Sizes strides,
                     std::uint64_t offset, bool conjugated, bool negated) {
    return {{std::move(dtype), size},
            std::move(shape),
            std::move(strides),
            offset,
            conjugated,
            negated};
  }
  static Tuple to(const Layout& layout) {
    return {layout.dtype.name, layout.dtype.size, layout.shape,  layout.strides,
            layout.offset,     layout.conjugated, layout.negated};
  }
};

template <>
struct AsTuple<TensorToSave> {
  using Tuple = std::tuple<KeyPath, Layout, ConstBuffer, std::string>;
  static TensorToSave from(KeyPath key, Layout layout, ConstBuffer storage, std::string device) {
    return {std::move(key), {std::move(layout), storage}, std::move(device)};
  }
};

template <>
struct AsTuple<StorageRead> {
  using Tuple = std::tuple<Address, std::uint64_t, MutableBuffer, bool>;
  static StorageRead from(Address storage, std::uint64_t offset, MutableBuffer into,
                          bool untouched) {
    return {storage, offset, into, untouched};
  }
};

template <>
struct AsTuple<Box> {
  using Sizes = std::vector<std::int64_t>;
  using Tuple = std::tuple<Sizes, Sizes>;
  static Box from(Sizes offsets, Sizes sizes) { return {std::move(offsets), std::move(sizes)}; }
};

template <>
struct AsTuple<BoxRead> {
  using Tuple = std::tuple<Address, Layout, Box, MutableBuffer>;
  static BoxRead from(Address storage, Layout layout, Box box, MutableBuffer into) {
    return {storage, std::move(layout), std::move(box), into};
  }
};

template <>
struct AsTuple<Entry> {
  using Tuple = std::tuple<KeyPath, Address, std::uint32_t, std::string>;
  static Tuple to(const Entry& entry) {
    return {entry.key, entry.tensor, entry.alias_group, entry.device};
  }
};

template <>
struct AsTuple<StoredTensor> {
  using Tuple = std::tuple<Layout, Address>;
  static Tuple to(const StoredTensor& tensor) { return {tensor.layout, tensor.storage}; }
};

template <>
struct AsTuple<Region::Member> {
  using Tuple = std::tuple<std::size_t, Layout>;
  static Tuple to(const Region::Member& member) { return {member.entry, member.layout}; }
};

template <>
struct AsTuple<Region> {
  using Tuple = std::tuple<Address, std::uint64_t, std::uint64_t, std::vector<Region::Member>>;
  static Tuple to(const Region& region) {
    return {region.storage, region.offset, region.size, region.members};
  }
};

template <>
struct AsTuple<NameRecord> {
  using Tuple =
      std::tuple<std::string, Address, std::int64_t, std::uint64_t, std::uint64_t, std::string>;
  static Tuple to(const NameRecord& record) {
    return {record.name.text,     record.address,      record.saved_at_ns,
            record.logical_bytes, record.stored_bytes, record.meta};
  }
};

template <>
struct AsTuple<SaveResult> {
  using Tuple = std::tuple<std::string, std::uint64_t, std::uint64_t, std::uint64_t, std::uint64_t>;
  static Tuple to(const SaveResult& result) {
    return {result.address.hex(), result.logical_bytes, result.new_bytes, result.stored_bytes,
            result.downloaded_bytes};
  }
};

template <>
struct AsTuple<PruneResult> {
  using Tuple = std::tuple<std::vector<std::string>, std::vector<std::string>>;
  static Tuple to(const PruneResult& result) { return {result.kept, result.removed}; }
};

template <>
struct AsTuple<GcResult> {
  using Count = std::uint64_t;
  using Tuple = std::tuple<Count, Count, Count, Count, Count>;
  static Tuple to(const GcResult& result) {
    return {result.freed_bytes, result.written_bytes, result.removed_packs, result.deferred_bytes,
            result.unknown_bytes};
  }
};

template <>
struct AsTuple<ChangedTensor> {
  using Count = std::uint64_t;
  using Tuple =
      std::tuple<KeyPath, Layout, Layout, bool, Count, Count, std::optional<double>, Count>;
  static Tuple to(const ChangedTensor& change) {
    return {change.key,
            change.before,
            change.after,
            change.compared,
            change.elements,
            change.changed_elements,
            change.largest_difference,
            change.new_nans};
  }
};

template <>
struct AsTuple<Diff> {
  using Tuple = std::tuple<std::vector<KeyPath>, std::vector<KeyPath>, std::vector<ChangedTensor>,
                           std::uint64_t>;
  static Tuple to(const Diff& diff) {
    return {diff.added, diff.removed, diff.changed, diff.unchanged};
  }
};

template <>
struct AsTuple<StoreStats> {
  using Count = std::uint64_t;
  using Tuple = std::tuple<Count, Count, Count, Count, Count, Count>;
  static Tuple to(const StoreStats& stats) {
    return {stats.snapshots,    stats.logical_bytes, stats.unique_bytes,
            stats.stored_bytes, stats.chunks,        stats.packs};
  }
};

template <>
struct AsTuple<Damage> {
  using Tuple = std::tuple<std::string, std::string, bool>;
  static Tuple to(const Damage& damage) { return {damage.file, damage.problem, damage.was_known}; }
};

template <>
struct AsTuple<Hurt> {
  using Tuple = std::tuple<std::string, std::string, bool, std::vector<KeyPath>, bool, bool>;
  static Tuple to(const Hurt& hurt) {
    return {hurt.name.text, hurt.name.space, hurt.is_lost,
            hurt.tensors,   hurt.structure,  hurt.files};
  }
};

template <>
struct AsTuple<CheckResult> {
  using Count = std::uint64_t;
  using Tuple = std::tuple<bool, std::vector<Damage>, std::vector<Hurt>, std::string, Count, Count>;
  static Tuple to(const CheckResult& result) {
    return {result.ok, result.damage, result.hurt, result.advice, result.names, result.read_bytes};
  }
};

template <>
struct AsTuple<RepairResult> {
  using Tuple = std::tuple<std::vector<std::string>, std::vector<std::string>, CheckResult>;
  static Tuple to(const RepairResult& result) {
    return {result.actions, result.found, result.check};
  }
};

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

template <class T>
requires requires { typename tensorcas::python::AsTuple<T>::Tuple; }
struct type_caster<T> {
  using Conversion = tensorcas::python::AsTuple<T>;
  using TupleCaster = make_caster<typename Conversion::Tuple>;
  NB_TYPE_CASTER(T, const_name("tuple"))

  template <class Flags>  // NOLINTNEXTLINE(bugprone-exception-escape): nanobind demands noexcept.
  bool from_python(handle source, Flags flags, cleanup_list* cleanup) noexcept {
    TupleCaster caster;
    if (!caster.from_python(source, flags, cleanup)) return false;
    value = std::apply(Conversion::from, caster.operator typename Conversion::Tuple());
    return true;
  }

  static handle from_cpp(const T& source, rv_policy policy, cleanup_list* cleanup) noexcept {
    return TupleCaster::from_cpp(Conversion::to(source), policy, cleanup);
  }
};

}  // namespace nanobind::detail
