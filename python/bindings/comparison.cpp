#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "python/bindings/module.h"
#include "support/bytes.h"
#include "tensorcas/diff.h"
#include "tensorcas/report.h"

namespace tensorcas::python {
namespace {

nb::tuple shape_of(const Layout& layout) { return nb::tuple(nb::cast(layout.shape)); }

std::optional<double> changed_share(const ChangedTensor& change) {
  if (!change.compared) return std::nullopt;
  return static_cast<double>(change.changed_elements) /
         static_cast<double>(std::max<std::uint64_t>(change.elements, 1));
}

std::optional<double> relative_change(const std::optional<Movement>& movement) {
  return movement ? std::optional(movement->relative()) : std::nullopt;
}

std::string kind_of_change(const ChangedValue& change) {
  return !change.before ? "added" : !change.after ? "removed" : "changed";
}

}  // namespace

TENSORCAS_DATACLASS(ChangedTensor, _results, ChangedTensor, FIELD(key),
                    "dtypes"_a = nb::make_tuple(it.before.dtype.name, it.after.dtype.name),
                    "shapes"_a = nb::make_tuple(shape_of(it.before), shape_of(it.after)),
                    "changed_share"_a = changed_share(it), FIELD(largest_difference),
                    FIELD(new_nans), "relative_change"_a = relative_change(it.movement));
TENSORCAS_DATACLASS(ChangedModule, _results, ChangedModule, FIELD(key), FIELD(tensors),
                    FIELD(new_nans), "relative_change"_a = relative_change(it.movement));
TENSORCAS_DATACLASS(ChangedValue, _results, ChangedValue, FIELD(key), FIELD(before), FIELD(after),
                    "kind"_a = kind_of_change(it));
TENSORCAS_DATACLASS(Diff, _results, Diff, FIELD(added), FIELD(removed), FIELD(changed),
                    FIELD(unchanged), FIELD(modules), FIELD(values));
TENSORCAS_DATACLASS(ReportResult, _results, ReportResult, FIELD(checkpoints), FIELD(first_nan),
                    FIELD(unreadable));

void bind_comparison(nb::module_& module) {
  using Text = const std::string&;
  module.def(
      "diff",
      [](const Store& store, Text before, Text after, bool is_quick, std::size_t depth) {
        return diff(store, before, after, python_hooks(), {is_quick, depth});
      },
      NoGil());
  module.def(
      "report",
      [](const Store& store, Text prefix, const Bytes& path, bool overwrite, std::size_t depth) {
        return write_report(store, prefix, string_of(path), {overwrite, depth, python_hooks()});
      },
      NoGil());
}

}  // namespace tensorcas::python
