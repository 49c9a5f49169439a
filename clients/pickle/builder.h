#pragma once

// Adds objects to a Document, for code that makes or rewrites a pickle before it calls dump(). Each
// call returns the new object, which lives as long as the document.

#include "clients/pickle/document.h"

namespace tensorcas::pickle {

class Builder {
 public:
  explicit Builder(Document& document) : document_(document) {}

  template <class T>
  Ref operator()(T data) {
    return document_.add(std::move(data));
  }
  Ref operator()(const char* text) { return document_.add(std::string(text)); }
  Ref operator()(std::uint64_t number) { return document_.add(static_cast<std::int64_t>(number)); }

  Ref none() { return (*this)(None{}); }
  Ref tuple(std::vector<Ref> elements) { return (*this)(Tuple{std::move(elements)}); }
  Ref sizes(const std::vector<std::int64_t>& sizes) {
    std::vector<Ref> elements;
    elements.reserve(sizes.size());
    for (const std::int64_t size : sizes) elements.push_back((*this)(size));
    return tuple(std::move(elements));
  }
  Ref global(std::string module, std::string name) {
    return (*this)(Global{std::move(module), std::move(name)});
  }
  Ref call(Ref callee, std::vector<Ref> arguments, Ref state = nullptr) {
    return (*this)(
        Call{.callee = callee, .arguments = tuple(std::move(arguments)), .state = state});
  }
  Ref persistent(Ref id) { return (*this)(PersistentId{id}); }

 private:
  Document& document_;
};

}  // namespace tensorcas::pickle
