#include "clients/capture/alignment.h"

#include <map>
#include <set>

#include "support/wire.h"
#include "tensorcas/hash.h"

namespace tensorcas::capture {
namespace {

struct CallWriter {
  WireWriter& out;

  void write(const Argument::List& list) const {
    out.count(list.size());
    for (const Argument& each : list) {
      out.count(each.data.index());
      std::visit(*this, each.data);
    }
  }

  void operator()(std::monostate /*none*/) const {}
  void operator()(Argument::Tensor /*tensor*/) const {}
  void operator()(bool value) const { out.count(value ? 1 : 0); }
  void operator()(std::int64_t value) const { out.put(value); }
  void operator()(double value) const { out.put(std::bit_cast<std::uint64_t>(value)); }
  void operator()(std::complex<double> value) const { write({{value.real()}, {value.imag()}}); }
  void operator()(const std::string& value) const { out.text(value); }
  void operator()(const Argument::List& list) const { write(list); }
  /// The runs may be on different devices.
  void operator()(const Argument::Symbol& symbol) const {
    out.text(symbol.kind).text(symbol.kind == "device" ? "" : symbol.name);
  }
};

std::string look_of(const Op& op) {
  return op.name + (op.origin.is_backward ? '<' : '>') + op.origin.module;
}

bool have_the_same_shapes(const Alignment& alignment, OpPair pair) {
  const auto shape_in = [&](std::size_t side) {
    return [&, side](const Operand& each) {
      return alignment[side].trace.values[each.value].layout.shape;
    };
  };
  return std::ranges::equal(alignment[0].operands[pair[0]].reads,
                            alignment[1].operands[pair[1]].reads, {}, shape_in(0), shape_in(1));
}

}  // namespace

AlignedTrace::AlignedTrace(const Trace& source)
    : trace(source),
      operands(operands_of(source)),
      calls(source.ops.size()),
      keys(source.ops.size()),
      partners(source.ops.size()) {
  for (std::size_t i = 0; i < trace.ops.size(); ++i) {
    if (!trace.ops[i].digests) continue;
    WireWriter out;
    CallWriter{out.text(trace.ops[i].name)}.write(trace.ops[i].arguments);
    calls[i] = text_of(out.bytes());
    for (const auto& [value, digest, is_exact] : operands[i].reads) {
      const Layout& layout = trace.values[value].layout;
      out.text(layout.dtype.name).array<std::int64_t>(layout.shape);
      out.put(is_exact ? digest : ShortDigest{});
    }
    positions_by_key[keys[i] = blake3(out.bytes())].push_back(i);
  }
}

std::optional<std::size_t> AlignedTrace::writer_of(ValueId value, std::size_t before) const {
  const ValueId memory = trace.values[value].memory;
  const auto is_there = [&](ValueId each) { return trace.values[each].memory == memory; };
  while (before-- > 0) {
    const Op& op = trace.ops[before];
    // An op such as t_() writes only a layout, and has no digests.
    if ((op.digests && std::ranges::any_of(op.writes, is_there)) ||
        std::ranges::count(op.tensor_results(), memory) != 0) {
      return before;
    }
  }
  return std::nullopt;
}

Alignment::Alignment(const Trace& first, const Trace& second)
    : sides_{AlignedTrace(first), AlignedTrace(second)} {
  for (const auto& [key, ours] : sides_[0].positions_by_key) {
    const auto theirs = sides_[1].positions_by_key.find(key);
    if (theirs != sides_[1].positions_by_key.end()) match(ours, theirs->second);
  }
  find_strays(0);
  find_strays(1);
}

void Alignment::match(const std::vector<std::size_t>& ours, std::vector<std::size_t> theirs) {
  const auto join = [&](std::size_t our, std::size_t their) {
    sides_[0].partners[our] = their;
    sides_[1].partners[their] = our;
  };
  std::ranges::reverse(theirs);
  // If one trace has the op more often, it is open which are the additional ones. Those that agree
  // go together first.
  for (const std::size_t our :
       std::span(ours).first(ours.size() != theirs.size() ? ours.size() : 0)) {
    const auto agrees = [&](std::size_t their) { return !results_differ({our, their}); };
    if (const auto found = std::find_if(theirs.rbegin(), theirs.rend(), agrees);
        found != theirs.rend()) {
      join(our, *found);
      theirs.erase(std::next(found).base());
    }
  }
  for (const std::size_t our : ours) {
    if (sides_[0].partners[our] || theirs.empty()) continue;
    join(our, theirs.back());
    theirs.pop_back();
  }
}

void Alignment::find_strays(std::size_t side) {
  std::set<ShortDigest> known;
  for (const Operands& each : sides_[1 - side].operands) {
    for (const Operand& effect : each.effects) known.insert(effect.digest);
    for (const Operand& read : each.reads) known.insert(read.digest);
  }
  const auto is_new = [&](const Operand& each) {
    return each.is_exact && !known.contains(each.digest);
  };
  AlignedTrace& ours = sides_[side];
  for (std::size_t i = 0; i < ours.operands.size(); ++i) {
    if (!ours.partners[i] && std::ranges::any_of(ours.operands[i].effects, is_new))
      ours.strays.push_back(i);
  }
}

bool Alignment::results_differ(OpPair pair) const {
  const std::vector<Operand>& ours = sides_[0].operands[pair[0]].effects;
  const std::vector<Operand>& theirs = sides_[1].operands[pair[1]].effects;
  for (std::size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
    if (ours[i].is_exact && theirs[i].is_exact && ours[i].digest != theirs[i].digest) return true;
  }
  // An op that raised has no results.
  return sides_[0].trace.ops[pair[0]].results.empty() !=
         sides_[1].trace.ops[pair[1]].results.empty();
}

bool Alignment::look_alike(OpPair pair) const {
  return look_of(sides_[0].trace.ops[pair[0]]) == look_of(sides_[1].trace.ops[pair[1]]);
}

std::optional<OpPair> Alignment::first_differing_partners() const {
  for (std::size_t i = 0; i < sides_[0].partners.size(); ++i) {
    const std::optional<std::size_t> partner = sides_[0].partners[i];
    if (partner && results_differ({i, *partner})) return OpPair{i, *partner};
  }
  return std::nullopt;
}

std::optional<OpPair> Alignment::first_alike_strays(OpPair limits) const {
  // The best pair leaves out the fewest strays before it, and other shapes count as many more.
  constexpr std::size_t kForOtherShapes = 16;
  const auto& [ours, theirs] = sides_;
  std::map<std::string, std::vector<std::size_t>> by_look;
  for (std::size_t j = 0; j < theirs.strays.size() && theirs.strays[j] < limits[1]; ++j)
    by_look[look_of(theirs.trace.ops[theirs.strays[j]])].push_back(j);
  std::optional<OpPair> best;
  std::size_t least = SIZE_MAX;
  for (std::size_t i = 0; i < std::min(ours.strays.size(), least); ++i) {
    if (ours.strays[i] >= limits[0]) break;
    for (const std::size_t j : by_look[look_of(ours.trace.ops[ours.strays[i]])]) {
      if (i + j >= least) break;
      const OpPair pair{ours.strays[i], theirs.strays[j]};
      const std::size_t cost = i + j + (have_the_same_shapes(*this, pair) ? 0 : kForOtherShapes);
      if (cost >= least) continue;
      least = cost;
      best = pair;
    }
  }
  return best;
}

}  // namespace tensorcas::capture
