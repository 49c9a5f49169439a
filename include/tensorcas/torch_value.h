// The values that a libtorch program saves and loads: tensors and plain data in nested dicts, lists
// and tuples. Each has a counterpart in Python, so both languages read what the other wrote.
#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorcas/tensor.h"

namespace tensorcas::libtorch {

class Value;

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

/// A string or an integer.
using Key = KeyPath::value_type;
using List = std::vector<Value>;
/// In order, as in Python.
using Dict = std::vector<std::pair<Key, Value>>;

/// A checkpoint, or a part of one: `Dict{{"weight", tensor}, {"step", 100}}`. It is immutable and
/// cheap to copy, and refers to its tensors without copying their elements.
class Value {
 public:
  enum class Kind : std::uint8_t {
    kNone,
    kBoolean,
    kInteger,
    kFloat,
    kText,
    kBytes,
    kTensor,
    kList,
    kTuple,
    kDict
  };

  /// Python's None.
  Value() = default;
  Value(std::nullptr_t) = delete;
  Value(std::same_as<bool> auto flag) : Value(Kind::kBoolean, flag) {}
  /// Throws InvalidArgumentError if it does not fit in an int64_t.
  template <Integer T>
  Value(T integer) : Value(Kind::kInteger, to_int64(integer, std::is_signed_v<T>)) {}
  Value(std::floating_point auto number) : Value(Kind::kFloat, static_cast<double>(number)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(std::string text) : Value(Kind::kText, std::move(text)) {}
  Value(Bytes bytes) : Value(Kind::kBytes, std::move(bytes)) {}
  /// An undefined tensor is None.
  Value(const at::Tensor& tensor);
  Value(List elements);
  /// Throws InvalidArgumentError if a key repeats.
  Value(Dict items);
  static Value tuple(List elements);

  Kind kind() const { return kind_; }

  // Each throws InvalidArgumentError if the value is of another kind. A reference is valid while
  // any copy of the value lives.
  bool boolean() const;
  std::int64_t integer() const;
  double number() const;  ///< Of a float or an integer.
  const std::string& text() const;
  const Bytes& bytes() const;
  const at::Tensor& tensor() const;
  const List& list() const;  ///< Of a list or a tuple.
  const Dict& dict() const;

  /// An item of a dict, or an element of a list or tuple.
  std::optional<Value> find(const Key& key) const;
  /// The same, or else throws NotFoundError with keys that are near.
  Value operator[](const Key& key) const;

 private:
  template <class T>
  Value(Kind kind, T data) : kind_(kind), data_(std::make_shared<const T>(std::move(data))) {}

  template <class T>
  const T& as(Kind kind) const;
  static std::int64_t to_int64(std::uint64_t bits, bool is_signed);

  Kind kind_ = Kind::kNone;
  std::shared_ptr<const void> data_;
};

}  // namespace tensorcas::libtorch
