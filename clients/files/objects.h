// Making and taking apart the objects of a pickle.
#pragma once

#include <optional>

#include "clients/pickle/document.h"
#include "tensorcas/error.h"
#include "tensorcas/snapshot.h"

namespace tensorcas::files {

using pickle::as;
using pickle::Ref;

/// Adds objects to a document.
class Maker {
 public:
  explicit Maker(pickle::Document& document) : document_(document) {}

  template <class T>
  Ref operator()(T data) {
    return document_.add(std::move(data));
  }
  Ref operator()(const char* text) { return document_.add(std::string(text)); }
  Ref operator()(std::uint64_t number) { return document_.add(static_cast<std::int64_t>(number)); }

  Ref none() { return (*this)(pickle::None{}); }
  Ref tuple(std::vector<Ref> elements) { return (*this)(pickle::Tuple{std::move(elements)}); }
  Ref sizes(const std::vector<std::int64_t>& sizes);
  Ref global(std::string module, std::string name) {
    return (*this)(pickle::Global{std::move(module), std::move(name)});
  }
  Ref call(Ref callee, std::vector<Ref> arguments, Ref state = nullptr) {
    return (*this)(
        pickle::Call{.callee = callee, .arguments = tuple(std::move(arguments)), .state = state});
  }
  Ref persistent(Ref id) { return (*this)(pickle::PersistentId{id}); }

 private:
  pickle::Document& document_;
};

/// Throws FormatError if the object is something else.
template <class T>
const T& must_be(Ref object) {
  const T* found = as<T>(object);
  if (found == nullptr) throw FormatError("its pickle holds a value of an unexpected type");
  return *found;
}

/// Throws FormatError unless it is a tuple or a list of at least `count`.
const std::vector<Ref>& elements_of(Ref sequence, std::size_t count = 0);
/// Throws FormatError unless it is an integer that is not negative.
std::uint64_t count_in(Ref object);

/// "module.name" of what the object is a call of, or else "".
std::string callee_of(Ref object);

/// The items of a dict, list or tuple, or an instance's items or attributes, with their keys.
std::vector<std::pair<KeyPath::value_type, Ref>> children_of(Ref object);

/// The entry that a persistent id of a snapshot's structure stands for, if any, and its kind.
struct Reference {
  std::string kind;
  std::size_t entry;
};
std::optional<Reference> reference_in(Ref object, std::size_t entries);

/// A snapshot's structure. Throws FormatError if it is opaque.
pickle::Document structure_of(Snapshot& snapshot);

}  // namespace tensorcas::files
