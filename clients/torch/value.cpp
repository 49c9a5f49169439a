#include "tensorcas/torch_value.h"

#include <set>

#include "clients/torch/keys.h"
#include "support/text.h"
#include "tensorcas/error.h"

namespace tensorcas::libtorch {
namespace {

std::string describe(Value::Kind kind) {
  constexpr const char* kNames[] = {"None",  "a boolean", "an integer", "a float", "text",
                                    "bytes", "a tensor",  "a list",     "a tuple", "a dict"};
  return kNames[static_cast<int>(kind)];
}

}  // namespace

Value::Value(const at::Tensor& tensor) {
  if (tensor.defined()) *this = {Kind::kTensor, tensor};
}

Value::Value(List elements) : Value(Kind::kList, std::move(elements)) {}

Value::Value(Dict items) : Value(Kind::kDict, std::move(items)) {
  std::set<Key> keys;
  for (const auto& [key, item] : dict()) {
    if (!keys.insert(key).second) {
      throw InvalidArgumentError("a dict has the key " + quote(text_of(key)) + " twice");
    }
  }
}

Value Value::tuple(List elements) { return {Kind::kTuple, std::move(elements)}; }

std::int64_t Value::to_int64(std::uint64_t bits, bool is_signed) {
  if (!is_signed && !std::in_range<std::int64_t>(bits)) {
    throw InvalidArgumentError(std::to_string(bits) + " is too large; cast it to int64_t");
  }
  return static_cast<std::int64_t>(bits);
}

template <class T>
const T& Value::as(Kind kind) const {
  if (kind_ != kind) {
    throw InvalidArgumentError("expected " + describe(kind) + ", but found " + describe(kind_));
  }
  return *static_cast<const T*>(data_.get());
}

bool Value::boolean() const { return as<bool>(Kind::kBoolean); }
std::int64_t Value::integer() const { return as<std::int64_t>(Kind::kInteger); }
const std::string& Value::text() const { return as<std::string>(Kind::kText); }
const Bytes& Value::bytes() const { return as<Bytes>(Kind::kBytes); }
const at::Tensor& Value::tensor() const { return as<at::Tensor>(Kind::kTensor); }
const List& Value::list() const { return as<List>(kind_ == Kind::kTuple ? kind_ : Kind::kList); }
const Dict& Value::dict() const { return as<Dict>(Kind::kDict); }

double Value::number() const {
  return kind_ == Kind::kInteger ? static_cast<double>(integer()) : as<double>(Kind::kFloat);
}

std::optional<Value> Value::find(const Key& key) const {
  if (kind_ == Kind::kList || kind_ == Kind::kTuple) {
    const auto* index = std::get_if<std::int64_t>(&key);
    if (index != nullptr && *index >= 0 && *index < std::ssize(list())) return list()[*index];
  } else if (kind_ == Kind::kDict) {
    for (const auto& [known, item] : dict()) {
      if (known == key) return item;
    }
  }
  return std::nullopt;
}

Value Value::operator[](const Key& key) const {
  if (std::optional<Value> found = find(key)) return *std::move(found);
  std::vector<std::string> known;
  if (kind_ == Kind::kDict) {
    for (const auto& item : dict()) known.push_back(text_of(item.first));
  }
  throw NotFoundError("the value is " + describe(kind_) + " without the key " +
                      quote(text_of(key)) + suggest(text_of(key), known));
}

}  // namespace tensorcas::libtorch
