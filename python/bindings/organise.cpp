#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/module.h"

namespace tensorcas::python {

void bind_organise(nb::module_& module) {
  using Text = const std::string&;
  module.def(
      "copy",
      [](const Store& store, Text source, Text target,
         const std::optional<std::vector<KeyPath>>& keys, bool overwrite) {
        return keys ? copy_parts(store, source, target, *keys, {overwrite})
                    : store.copy(source, target, {overwrite});
      },
      "store"_a, "source"_a, "target"_a, "keys"_a.none(), "overwrite"_a, NoGil());
  module.def(
      "rename",
      [](const Store& store, Text source, Text target, bool overwrite) {
        return store.rename(source, target, {overwrite});
      },
      NoGil());
  module.def("update_meta", &Store::update_meta, NoGil());
  module.def("best", &Store::best, "store"_a, "prefix"_a, "key"_a, "highest"_a.none(), NoGil());
  module.def("pin", &Store::pin, NoGil());
  module.def("unpin", &Store::unpin, NoGil());
  module.def(
      "pinned",
      [](const Store& store, Text prefix) {
        std::vector<std::string> names;
        for (const NameRecord& pin : store.list(prefix, kPins)) {
          if (covers(prefix, pin.name.text)) names.push_back(pin.name.text);
        }
        return names;
      },
      NoGil());
}

}  // namespace tensorcas::python
