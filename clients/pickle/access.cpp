#include "clients/pickle/access.h"

namespace tensorcas::pickle {

const std::vector<Ref>& elements_of(Ref sequence, std::size_t count) {
  const auto* list = as<List>(sequence);
  const auto& elements = list != nullptr ? list->elements : must_be<Tuple>(sequence).elements;
  if (elements.size() < count) throw FormatError("its pickle holds a tuple that is too short");
  return elements;
}

std::uint64_t count_in(Ref object) {
  const std::int64_t value = must_be<std::int64_t>(object);
  if (value < 0) throw FormatError("its pickle holds a negative size");
  return value;
}

std::string callee_of(Ref object) {
  const auto* call = as<Call>(object);
  const auto* global = call != nullptr ? as<Global>(call->callee) : nullptr;
  return global != nullptr ? global->module + "." + global->name : "";
}

}  // namespace tensorcas::pickle
