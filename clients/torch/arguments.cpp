#include "clients/torch/arguments.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/jit_type.h>

#include "tensorcas/display.h"

namespace tensorcas::libtorch {
namespace {

using capture::Argument;

// As Python names them, in the order of PyTorch's enumerations.
const std::vector<std::string> kLayouts = {"strided",    "sparse_coo", "sparse_csr", "_mkldnn",
                                           "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged"};
const std::vector<std::string> kMemoryFormats = {"contiguous_format", "preserve_format",
                                                 "channels_last", "channels_last_3d"};

c10::TypePtr without_optional(const c10::TypePtr& type) {
  return type->kind() == c10::OptionalType::Kind ? type->containedType(0) : type;
}

Argument of_integer(std::int64_t number, c10::TypeKind kind) {
  switch (kind) {
    case c10::ScalarTypeType::Kind:
      return {Argument::Symbol{
          "dtype", std::string(c10::getDtypeNames(static_cast<c10::ScalarType>(number)).first)}};
    case c10::LayoutType::Kind:
      return {Argument::Symbol{"layout", kLayouts.at(number)}};
    case c10::MemoryFormatType::Kind:
      return {Argument::Symbol{"memory_format", kMemoryFormats.at(number)}};
    default:
      return {number};
  }
}

c10::IValue from_symbol(const Argument::Symbol& symbol) {
  if (symbol.kind == "device") return c10::Device(symbol.name);
  const auto& dtypes = c10::getStringToDtypeMap();
  if (symbol.kind == "dtype" && dtypes.contains(symbol.name)) return dtypes.at(symbol.name);
  const auto& names = symbol.kind == "layout" ? kLayouts : kMemoryFormats;
  if (const auto found = std::ranges::find(names, symbol.name); found != names.end()) {
    return static_cast<std::int64_t>(found - names.begin());
  }
  throw FormatError("this libtorch has no " + escape(symbol.kind) + " " + quote(symbol.name) +
                    "; use the one that recorded the trace");
}

}  // namespace

Argument to_argument(const c10::IValue& boxed, c10::TypePtr type,
                     const std::function<Argument(const at::Tensor&)>& of_tensor) {
  type = without_optional(type);
  // PyTorch puts some numbers in tensors, and still promotes them as numbers.
  const bool is_wrapped =
      boxed.isTensor() && boxed.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
  const c10::IValue value = is_wrapped ? c10::IValue(boxed.toTensor().item()) : boxed;
  // A replay gives a generator's state to the default one.
  if (value.isNone() || value.isGenerator()) return {};
  if (value.isTensor())
    return value.toTensor().defined() ? of_tensor(value.toTensor()) : Argument{};
  if (value.isBool()) return {value.toBool()};
  if (value.isInt()) return of_integer(value.toInt(), type->kind());
  if (value.isDouble()) return {value.toDouble()};
  if (value.isComplexDouble()) return {std::complex<double>(value.toComplexDouble())};
  if (value.isString()) return {value.toStringRef()};
  if (value.isDevice()) return {Argument::Symbol{"device", value.toDevice().str()}};
  if (!value.isList()) return {Argument::Symbol{"unsupported", value.tagKind()}};
  const c10::TypePtr element = type->kind() == c10::ListType::Kind ? type->containedType(0) : type;
  Argument::List list;
  for (const c10::IValue& each : value.toListRef()) {
    list.push_back(to_argument(each, element, of_tensor));
  }
  return {std::move(list)};
}

c10::IValue from_argument(const Argument& argument, c10::TypePtr type,
                          const std::function<at::Tensor(capture::ValueId)>& tensor_of) {
  if (std::holds_alternative<std::monostate>(argument.data)) {
    return type->kind() == c10::TensorType::Kind ? c10::IValue(at::Tensor()) : c10::IValue();
  }
  type = without_optional(type);
  const auto convert = [&]<class T>(const T& value) -> c10::IValue {
    if constexpr (std::is_same_v<T, Argument::Tensor>) {
      return tensor_of(value.value);
    } else if constexpr (std::is_same_v<T, Argument::Symbol>) {
      return from_symbol(value);
    } else if constexpr (std::is_same_v<T, Argument::List>) {
      const c10::TypePtr element = type->expectRef<c10::ListType>().getElementType();
      c10::impl::GenericList list(element);
      for (const Argument& each : value) list.push_back(from_argument(each, element, tensor_of));
      return list;
    } else if constexpr (std::is_same_v<T, std::complex<double>>) {
      return c10::complex<double>(value);
    } else if constexpr (std::is_same_v<T, std::monostate>) {
      return {};
    } else {
      return value;
    }
  };
  c10::IValue value = std::visit(convert, argument.data);
  if (type->kind() == c10::TensorType::Kind && value.isScalar()) {
    return at::native::wrapped_scalar_tensor(value.toScalar());
  }
  return value;
}

}  // namespace tensorcas::libtorch
