#include "clients/diff/plain_values.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "clients/diff/numbers.h"
#include "clients/structure/structure.h"
#include "clients/structure/walk.h"
#include "support/bytes.h"
#include "support/text.h"

namespace tensorcas {
namespace {

using pickle::as;
using pickle::Ref;

/// A loss or a learning rate is often one of NumPy's numbers.
std::optional<PlainValue> numpy_number_in(Ref object) {
  if (!pickle::callee_of(object).ends_with("multiarray.scalar")) return std::nullopt;
  const auto arguments = structure::children_of(as<pickle::Call>(object)->arguments);
  const auto* dtype = arguments.size() == 2 ? as<pickle::Call>(arguments[0].value) : nullptr;
  const auto* bytes = dtype != nullptr ? as<Bytes>(arguments[1].value) : nullptr;
  if (bytes == nullptr) return std::nullopt;
  const auto codes = structure::children_of(dtype->arguments);
  const auto* code = codes.empty() ? nullptr : as<std::string>(codes.front().value);
  if (code == nullptr || (!code->starts_with('f') && !code->starts_with('i'))) return std::nullopt;
  const bool is_float = code->starts_with('f');
  const auto size = static_cast<std::uint32_t>(bytes->size());
  const Numbers numbers =
      Numbers::of({(is_float ? "float" : "int") + std::to_string(8 * size), size});
  if (numbers.decode == nullptr) return std::nullopt;
  double number = 0;
  numbers.decode(bytes->data(), 1, &number);
  if (is_float) return number;
  return std::abs(number) < 0x1p53 ? std::optional<PlainValue>(static_cast<std::int64_t>(number))
                                   : std::nullopt;
}

std::optional<PlainValue> scalar_in(Ref object) {
  if (as<pickle::None>(object) != nullptr) return PlainValue();
  if (const auto* flag = as<bool>(object)) return *flag;
  if (const auto* integer = as<std::int64_t>(object)) return *integer;
  if (const auto* number = as<double>(object)) return *number;
  if (const auto* text = as<std::string>(object)) return to_utf8(*text);
  return numpy_number_in(object);
}

/// Spells any object, so that equal texts mean equal values.
class Speller {
 public:
  /// A long text ends in a hash of the rest.
  std::string spell(Ref object) {
    constexpr std::size_t kLongest = 48;
    object = pickle::followed(object);
    if (std::ranges::count(above_, object) > 0 || above_.size() == 64) return "...";
    if (--budget_ == 0) throw LimitError("the snapshots hold too many values to compare them");
    above_.push_back(object);
    std::string text = std::visit([&](const auto& data) { return spelling(data); }, object->data);
    above_.pop_back();
    if (text.size() <= kLongest + 21) return text;
    return fmt::format("{}... #{:016x}", text.substr(0, kLongest), std::hash<std::string>()(text));
  }

 private:
  std::string joined(const std::vector<Ref>& elements, bool is_sorted = false) {
    std::vector<std::string> parts;
    for (const Ref element : elements) parts.push_back(spell(element));
    if (is_sorted) std::ranges::sort(parts);
    std::string text;
    for (const std::string& part : parts) text += (text.empty() ? "" : ", ") + part;
    return text;
  }

  static std::string spelling(pickle::None /*none*/) { return "None"; }
  static std::string spelling(bool flag) { return flag ? "True" : "False"; }
  static std::string spelling(std::int64_t number) { return std::to_string(number); }
  static std::string spelling(double number) { return fmt::format("{}", number); }
  static std::string spelling(const std::string& text) { return '\'' + text + '\''; }
  static std::string spelling(const Bytes& bytes) { return "bytes " + to_hex(bytes); }
  static std::string spelling(const pickle::BigInt& number) {
    return "0x" + to_hex(Bytes(number.bytes.rbegin(), number.bytes.rend()));
  }
  static std::string spelling(const pickle::Global& name) { return name.module + '.' + name.name; }
  static std::string spelling(const pickle::Cycle& /*cycle*/) { return "..."; }
  std::string spelling(const pickle::List& list) { return '[' + joined(list.elements) + ']'; }
  std::string spelling(const pickle::Tuple& tuple) { return '(' + joined(tuple.elements) + ')'; }
  std::string spelling(const pickle::Set& set) { return '{' + joined(set.elements, true) + '}'; }
  std::string spelling(const pickle::Dict& dict) {
    std::string text;
    for (const auto& [key, value] : dict.items)
      text += (text.empty() ? "" : ", ") + spell(key) + ": " + spell(value);
    return '{' + text + '}';
  }
  std::string spelling(const pickle::PersistentId& persistent) {
    const auto* id = as<pickle::Tuple>(persistent.id);
    const auto* kind =
        id != nullptr && !id->elements.empty() ? as<std::string>(id->elements[0]) : nullptr;
    return kind != nullptr && *kind == "global" ? spell(persistent.id) : "tensor";
  }
  std::string spelling(const pickle::Call& call) {
    const auto* callee = as<pickle::Global>(call.callee);
    std::string text =
        (callee != nullptr ? callee->name : spell(call.callee)) + spell(call.arguments);
    for (const Ref part : {call.keywords, call.state}) text += part != nullptr ? spell(part) : "";
    if (!call.appended.elements.empty()) text += spelling(call.appended);
    return call.assigned.items.empty() ? text : text + spelling(call.assigned);
  }

  std::vector<Ref> above_;
  std::size_t budget_ = std::size_t{1} << 26;
};

using KeyedValues = std::vector<std::pair<KeyPath, PlainValue>>;

/// A long list of numbers, such as a generator's state, is one value.
KeyedValues values_in(Snapshot& snapshot) {
  constexpr std::size_t kLongestSplit = 8;
  std::optional<structure::Structure> structure;
  try {
    structure.emplace(snapshot);
  } catch (const CorruptError&) {
    return {{{}, "a structure that cannot be read, in " + snapshot.record().address.hex()}};
  } catch (FormatError& error) {
    error.add_context("cannot compare " + quote(snapshot.record().name.text));
    throw;
  }
  KeyedValues values;
  Speller speller;
  structure::walk(structure->at({}), [&](const structure::Trail& trail, Ref object) {
    if (structure::reference_in(object)) return false;
    if (structure::dict_in(object) != nullptr) return true;
    std::optional<PlainValue> value = scalar_in(object);
    const std::vector<structure::Child> children = structure::parts_of(object);
    const auto is_scalar = [](const auto& child) { return scalar_in(child.value).has_value(); };
    const bool is_long = children.size() > kLongestSplit && children[0].pickled_key == nullptr &&
                         std::ranges::all_of(children, is_scalar);
    if (!children.empty() && !is_long) return true;
    const bool is_empty_list = children.empty() && as<pickle::List>(object) != nullptr;
    if (!is_empty_list)
      values.emplace_back(trail.key, value ? *value : to_utf8(speller.spell(object)));
    return false;
  });
  return values;
}

bool is_same_value(const PlainValue& a, const PlainValue& b) {
  const auto is_nan = [](const PlainValue& value) {
    const auto* number = std::get_if<double>(&value);
    return number != nullptr && std::isnan(*number);
  };
  return a == b || (is_nan(a) && is_nan(b));
}

}  // namespace

std::vector<ChangedValue> compare_values(Snapshot& older, Snapshot& newer) {
  const KeyedValues before = values_in(older);
  // Values are paired by the text of their keys, since DCP turns every key into text.
  std::multimap<std::string, std::size_t> unpaired;
  for (std::size_t i = 0; i < before.size(); ++i) unpaired.emplace(to_string(before[i].first), i);
  std::vector<ChangedValue> changes;
  for (const auto& [key, value] : values_in(newer)) {
    const auto match = unpaired.lower_bound(to_string(key));
    if (match == unpaired.end() || match->first != to_string(key)) {
      changes.push_back({key, std::nullopt, value});
    } else if (const PlainValue& old = before[unpaired.extract(match).mapped()].second;
               !is_same_value(old, value)) {
      changes.push_back({key, old, value});
    }
  }
  for (const auto& [text, i] : unpaired) changes.push_back({before[i].first, before[i].second});
  return changes;
}

}  // namespace tensorcas
