#include "clients/pickle/bounds.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "tensorcas/error.h"

namespace tensorcas::pickle {
namespace {

/// What an object holds directly.
struct DirectParts {
  std::vector<Ref*> children{};
  std::uint64_t bytes = 0;

  void operator()(std::string& text) { bytes = text.size(); }
  void operator()(Bytes& data) { bytes = data.size(); }
  void operator()(BigInt& integer) { bytes = integer.bytes.size(); }
  void operator()(Global& global) { bytes = global.module.size() + global.name.size(); }
  void operator()(PersistentId& persistent) { children.push_back(&persistent.id); }

  void operator()(Dict& dict) {
    for (auto& [key, value] : dict.items) children.insert(children.end(), {&key, &value});
  }

  void operator()(Call& call) {
    for (Ref* part : {&call.callee, &call.arguments, &call.keywords, &call.state}) {
      if (*part != nullptr) children.push_back(part);
    }
    (*this)(call.appended);
    (*this)(call.assigned);
  }

  template <class Other>
  void operator()(Other& other) {
    if constexpr (requires { other.elements; }) {
      for (Ref& element : other.elements) children.push_back(&element);
    }
  }
};

class TreeMeasurer {
 public:
  TreeMeasurer(Document& document, TreeSize limit) : document_(document), limit_(limit) {}

  TreeSize measure(Ref& object, std::size_t level) {
    check({.depth = level});
    if (as<Cycle>(object) != nullptr) return {};
    const auto [found, is_new] = sizes_.try_emplace(object);
    std::optional<TreeSize>& size = found->second;
    if (is_new) size = measure_parts(object, level);
    if (size) return *size;
    object = document_.add(Cycle{object});
    return {};
  }

 private:
  TreeSize measure_parts(Ref object, std::size_t level) {
    auto& data = const_cast<Object*>(object)->data;  // The document is ours to change.
    if (auto* persistent = std::get_if<PersistentId>(&data)) keep_id_whole(*persistent);
    DirectParts parts;
    std::visit(parts, data);
    TreeSize size{.weight = 1 + parts.bytes};
    for (Ref* child : parts.children) {
      const TreeSize part = measure(*child, level + 1);
      size = {std::max(size.depth, part.depth + 1), size.weight + part.weight};
      check(size);
    }
    return size;
  }

  /// A tensor whose attributes lead back to it has its id twice, one within the other. The inner
  /// one gets a copy, so that the cut falls on the attributes and both still name their entry.
  void keep_id_whole(PersistentId& persistent) {
    constexpr std::size_t kLongestId = 8;
    const auto* id = as<Tuple>(persistent.id);
    const auto found = sizes_.find(persistent.id);
    const bool closes_cycle = found != sizes_.end() && !found->second;
    if (closes_cycle && id != nullptr && id->elements.size() <= kLongestId)
      persistent.id = document_.add(*id);
  }

  void check(TreeSize size) const {
    if (size.depth > limit_.depth) {
      throw LimitError("a pickle nests objects more than " + std::to_string(limit_.depth) +
                       " deep; save a flatter object");
    }
    if (size.weight > limit_.weight) {
      throw LimitError("a pickle repeats shared objects until they fill more than " +
                       std::to_string(limit_.weight) + " places; save such data as a tensor");
    }
  }

  Document& document_;
  TreeSize limit_;
  std::unordered_map<Ref, std::optional<TreeSize>> sizes_;  ///< Empty while being measured.
};

}  // namespace

void bound(Document& document, TreeSize limit) {
  TreeMeasurer(document, limit).measure(document.root, 1);
}

}  // namespace tensorcas::pickle
