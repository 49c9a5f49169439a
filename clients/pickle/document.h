#pragma once

// A Document is a pickle as inert data: a graph of objects, with a root. Whatever Python would
// import or call is only recorded, so nothing is ever executed. reader.h makes one from bytes, and
// dump.h turns it back.

#include <cstdint>
#include <forward_list>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tensorcas/buffer.h"

namespace tensorcas::pickle {

struct Object;

/// Owned by a Document. Objects that were one in Python have one address.
using Ref = const Object*;

struct None {};

/// An integer that does not fit in 64 bits, in little-endian two's complement.
struct BigInt {
  Bytes bytes{};
};

struct List {
  std::vector<Ref> elements{};
};

struct Tuple {
  std::vector<Ref> elements{};
};

/// A set or a frozenset.
struct Set {
  std::vector<Ref> elements{};
  bool is_frozen = false;
};

struct Dict {
  std::vector<std::pair<Ref, Ref>> items{};
};

/// A class, function or constant of a module.
struct Global {
  std::string module{};
  std::string name{};
};

/// The steps that would make an instance: the parts of what its `__reduce__` returned.
struct Call {
  Ref callee = nullptr;
  bool is_new = false;  ///< `callee.__new__(callee, ...)`, not `callee(...)`.
  Ref arguments = nullptr;
  Ref keywords = nullptr;  ///< Null if there are none.
  Ref state = nullptr;     ///< Null if there is none.
  List appended{};
  Dict assigned{};
};

struct PersistentId {
  Ref id = nullptr;
};

/// Stands where an object would contain itself. A walk that does not follow these always ends.
struct Cycle {
  Ref target = nullptr;  ///< The object that is meant, which is never a Cycle.
};

struct Object {
  std::variant<None, bool, std::int64_t, BigInt, double, std::string, Bytes, List, Tuple, Set, Dict,
               Global, Call, PersistentId, Cycle>
      data{};
  /// False if the pickle that it was read from refers to it only once.
  bool may_be_shared = true;
};

/// Null if the object is something else.
template <class T>
const T* as(Ref object) {
  return std::get_if<T>(&object->data);
}

/// The object that a Cycle stands for, or else the object itself.
inline Ref followed(Ref object) {
  const auto* cycle = as<Cycle>(object);
  return cycle != nullptr ? cycle->target : object;
}

/// Owns objects side by side, so that no nesting makes destroying them recurse. Moving it keeps
/// their addresses.
class Document {
 public:
  Document() = default;
  Document(Document&&) = default;
  Document& operator=(Document&&) = default;

  template <class T>
  Object* add(T data) {
    return &objects_.emplace_front(Object{std::move(data)});
  }

  /// Newest first, with any that the root does not reach.
  const std::forward_list<Object>& objects() const { return objects_; }

  Ref root = nullptr;
  std::size_t size = 0;  ///< Of the pickle that it was read from.
  /// The objects that a call changes after they are made. Data cannot say how.
  std::set<Ref> altered;

 private:
  std::forward_list<Object> objects_;
};

}  // namespace tensorcas::pickle
